"""Windows that each start with a prompt, as some sentence models expect."""

from dataclasses import dataclass, replace

import numpy

from ...errors import ListenersError
from .packing import Window
from .splitter import Ints
from .windows import RawTextWindower, Tokens, Windower


@dataclass(frozen=True)
class PromptedWindower(RawTextWindower):
    """`pieces = "raw-text"` with a `prompt`, whose pieces give context and belong to no token."""

    prompt: str = ""

    @classmethod
    def of(cls, plain: Windower, prompt: str) -> "PromptedWindower":
        """A windower like `plain`, with this prompt in each window."""
        if type(plain) is not RawTextWindower:
            raise ListenersError('An encoder with a `prompt` needs pieces = "raw-text". Set that.')
        n_pieces = len(plain.splitter.encode_span(prompt)[0])
        if n_pieces > (most := (plain.size - 2 - plain.overlap) // 2):
            raise ListenersError(
                f"`prompt` has {n_pieces} pieces, and a window of {plain.size} has room for "
                f"{most}. Shorten it, or raise `window`."
            )
        return cls(plain.splitter, plain.size, plain.overlap, plain.limit, prompt)

    def __call__(self, tokens: Tokens) -> tuple[list[Window], Ints]:
        # The prompt is split together with the text, as token 0, since the space between them
        # may be part of the text's first piece.
        shift, end = len(self.prompt), len(self.prompt.rstrip())
        starts, ends = numpy.r_[0, tokens.starts + shift], numpy.r_[end, tokens.ends + shift]
        ids, pieces, owners = self.align(Tokens(self.prompt + tokens.text, starts, ends))
        in_text = owners > 0
        n = int(pieces[in_text].min(initial=len(ids)))
        windows, counts = replace(self, size=self.size - n).cut(
            ids[n:], pieces[in_text] - n, owners[in_text] - 1, len(tokens.ends)
        )
        for i, each in enumerate(windows):
            if len(each.ids) > 2:  # A window of two markers serves the tokens that have no piece.
                windows[i] = Window(
                    numpy.insert(each.ids, 1, ids[:n]), each.positions + n, each.rows
                )
        if n == len(ids):  # A text without pieces has the document vector of the prompt alone.
            windows.append(Window(self.mark(ids), ids[:0], ids[:0]))
        return windows, counts
