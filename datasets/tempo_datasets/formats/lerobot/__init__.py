"""LeRobot's folders, versions 2 and 3, read without the lerobot package and without the Hub."""
