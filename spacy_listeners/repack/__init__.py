"""Writing a trained pipeline in another form, with the same output."""
