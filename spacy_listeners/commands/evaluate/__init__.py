"""`listeners evaluate`: scoring a pipeline on labelled files, and finding its errors."""
