"""World models with a token for each image patch."""
