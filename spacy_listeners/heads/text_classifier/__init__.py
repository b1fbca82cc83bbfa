"""Categories for whole documents."""
