"""Where rows of results are written."""
