"""What the words of a text are: the learned tokenizer, and the alignment with gold words."""
