"""Will TEMPO help this model? The probes of appendices I and J, and the predictor's error."""
