"""The estimators of an ERGM, and their result `Fit`."""
