"""One pipeline for every agent: record, train, fit, practise, judge. `pipeline.py` has the steps in order."""
