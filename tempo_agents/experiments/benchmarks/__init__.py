"""Our speed and memory beside stable-worldmodel's, as ratios within one run."""
