"""Made-up sentences whose words spaCy's rules don't find."""

import random

from spacy.tokens import Doc

ENGLISH = [
    *("the cats ", "dogs chase the fish ", "and they visit the city ", "with their bread "),
    *("e-mail ", "well-known ", "do|n't ", "gon|na ", "10_000 ", "it is big|, "),
]
THAI = ["แมว", "กิน", "ปลา", "หมา", "วิ่ง", "ใน", "เมือง", "ใหญ่", "มาก", "และ", "คน", "ชอบ"]
"""Phrases. "|" is a cut without a space, and "_" a space inside a word."""


def sentences(vocab, phrases, n, seed=0):
    """`n` tagged Docs, each of eight random phrases and a full stop."""
    generator, docs = random.Random(seed), []
    for _ in range(n):
        text = "|".join(generator.choices(phrases, k=8)).rstrip() + "|."
        parts = [part for part in text.replace(" ", " |").split("|") if part]
        words = [part.strip().replace("_", " ") for part in parts]
        tags = ["PUNCT" if word in ".," else "NOUN" for word in words]
        docs.append(Doc(vocab, words, [part[-1] == " " for part in parts], tags=tags))
    return docs
