"""The labels of arrays with named dimensions, on their way from inputs to results."""
