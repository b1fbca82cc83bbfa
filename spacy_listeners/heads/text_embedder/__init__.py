"""One vector for each document, as a sentence model gives it."""
