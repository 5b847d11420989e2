"""The wrappers, from the inside out: factor shift, goal window, corruption, goal dict."""
