"""Users' files. Each format's reader lies beside its writer, and reading goes one way:

1. `finding.py` lists a folder's files, and `text.py` opens one.
2. `kinds.py` recognises how it stores its rows.
3. `corpus.py` streams those rows. That is enough for raw texts.
4. `layouts.py` reads the rows' annotation into the records of `records.py`.
5. `documents.py` makes `Doc`s of them, and `gold.py` unsets what nobody annotated.
"""
