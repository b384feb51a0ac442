"""Takes a log's lines out of their wrappings: escapes, colours, and loggers' prefixes.

Every pattern here has a bounded length, so that no line costs more than its size.
"""

import html
import json
import re
import string
from collections.abc import Iterator

_ESCAPE = re.compile(r"\\{1,8}(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|033|e(?=\[))")
_LETTER_ESCAPES = {"n": "\n", "r": "\n", "t": " ", "0": "\x1b", "e": "\x1b"}
_OTHER_LINE_END = re.compile(r"#012|#015|%0A|<br ?/?>")
_DECORATION = re.compile(
    r"\x1b\[[0-9;?]{0,32}[A-Za-z]"
    r"|\x1b\][^\x1b\x07]{0,500}(?:\x07|\x1b\\)"
    r"|\x1b\(B"
    r"|\[[0-9;]{1,32}m|#033"  # A colour whose escape was lost, or was spelt out by syslog.
    r"|</?(?:span|font|b|strong|em|code|pre|div|p)\b[^<>]{0,300}>"
    r"""|["'],(?=[\s"']|$)"""  # Between the strings of a list.
)
_ENTITY = re.compile(r"&#?\w{2,8};")
_TEXT_KEYS = {"log", "message", "msg", "text", "textpayload", "line"}

_SEPARATORS = r"""[\s:|>#*"'\u2500-\u257f-]{0,200}"""
_PREFIX_PARTS = (
    r"\[(?![\d,]{1,120}\] and type)[^\[\]]{0,120}\]",  # But not a tensor's shape.
    r"\([^()]{0,100}pid=\d{1,10}[^()]{0,60}\)",  # Ray and vLLM.
    r"\d{4}[-/]\d\d[-/]\d\dT?",
    r"(?:\d\d[-/]\d\d(?:/\d{2,4})?|[A-Z][a-z]{2} {1,2}\d\d?|[IWEF]\d{4})(?= \d\d:\d\d)",
    r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?",
    r"(?:[IWEF] |\d{1,16} {1,8})?[\w./\\-]{1,200}\.\w{1,3}:\d{1,6}\]",  # glog.
    r"(?:ERROR|WARNING|WARN|INFO|DEBUG|CRITICAL|FATAL)\b(?::[\w.]{1,80}:)?",
    r"std(?:out|err) [FP]\b|<std(?:out|err)>",
    r"\d{1,5}:(?= )|[A-Za-z][\w.-]{0,40}\d:(?= )",  # srun and pdsh.
    r"\d{1,3}(?:\.\d{1,3}){3}:(?= )",
    r"[\w.-]{1,64} {1,40}\|(?= )",  # Docker Compose.
    r"E(?=   )",  # pytest.
)
_PREFIX = re.compile(f"{_SEPARATORS}(?:(?:{'|'.join(_PREFIX_PARTS)}){_SEPARATORS}){{0,12}}")
_SPEAKER = re.compile(
    r"(?i:rank)\W{0,2}\d{1,6}|pid=\d{1,10}|\[(?:1,|[\w.-]{1,40}:|default)?\d{1,4}\]"
    r"|\[pod/[^\]]{1,120}\]|^\d{1,3}(?:\.\d{1,3}){3}(?=: )"
    r"|^ {0,4}\d{1,5}:(?= )|^[A-Za-z][\w.-]{0,40}\d(?=: | {1,40}\|)"
)
# A line's number, or seconds. Kaggle gives both.
_COUNTER = re.compile(r" {0,12}(\d{1,19}(\.\d{1,9}|))(?:s\s{1,8}\d{1,9})?(?:\s|,(?!\d))")
_UNIT = re.compile(r"(?:[KMGT]i?B|bytes)\b")
_LABEL = re.compile(r".{1,80}?(?:[:|>\]](?=\s|$)| -(?= ))|.+")
_DIGITS_OF_A_TIME = 10
_MOST_COUNTER_STEP = 200
_LONGEST_LABELS = 200
# A prefix ends before any of these, whatever it looks like.
_MESSAGE_WORD = re.compile(
    r"(?<![\w.])(?:memory|allocat(?:e|ed|ion|ing)|tried|bytes|[KMG]iB|requested|limit|free|"
    r"(?:max)?inuse)\b(?!\.\w)",
    re.IGNORECASE,
)
_NUMBER_CHARACTERS = set(string.digits + ".:")
_WITHOUT_DIGITS = str.maketrans("", "", string.digits + " ")

_KEPT = (string.ascii_letters + string.digits + ".,;()/").encode()
_DROPPED = bytes(set(range(256)).difference(_KEPT))
_LOWER_CASE = bytes(range(256)).lower()

Speaker = tuple[str, ...]


def flatten(text: str) -> str:
    """Letters in lower case, digits and a little punctuation: the same however it was wrapped."""
    return text.encode("ascii", "ignore").translate(_LOWER_CASE, _DROPPED).decode()


def _unescape(match: re.Match[str]) -> str:
    code = match[0].lstrip("\\")
    return _LETTER_ESCAPES.get(code[0]) or chr(int(code[1:], 16))


def _text_of_record(line: str) -> str:
    """A JSON logger's other fields would come between the lines of a message."""
    try:
        fields = {key.lower(): value for key, value in json.loads(line).items()}
    except (ValueError, RecursionError):
        return line
    if _TEXT_KEYS.isdisjoint(fields):
        return line
    rank = f"[rank{fields['rank']}] " if isinstance(fields.get("rank"), int) else ""
    texts = ((key, str(value)) for key, value in fields.items())
    return rank + "\n".join(
        text for key, text in texts if key in _TEXT_KEYS or _MESSAGE_WORD.search(text)
    )


def _unwrapped(line: str) -> list[str]:
    if line.startswith('{"') and line.rstrip().endswith("}"):
        line = _text_of_record(line)
    if "\\" in line:
        line = _ESCAPE.sub(_unescape, line)
    line = _DECORATION.sub("", _OTHER_LINE_END.sub("\n", line))
    if "&" in line:
        line = _ENTITY.sub(lambda match: html.unescape(match[0]), line)
    return line.splitlines()


class LineCleaner:
    def __init__(self) -> None:
        self._speaker: Speaker = ()
        self._labels: list[str] = []
        self._may_end_in_a_number = False
        self._counter: re.Match[str] | None = None

    def clean(self, line: str) -> Iterator[tuple[Speaker, str]]:
        """Gives each line that this one holds, without its prefix, and the rank that wrote it."""
        for text in _unwrapped(self._without_a_counter(line)):
            prefix = match[0] if (match := _PREFIX.match(text)) else ""
            if word := _MESSAGE_WORD.search(prefix):
                prefix = prefix[: max(prefix.rfind(mark, 0, word.start()) for mark in "[(") + 1]
            speaker = tuple(_SPEAKER.findall(prefix)) if prefix else ()
            self._follow(speaker, text)
            if rest := text[len(prefix) :]:
                yield self._speaker, self._without_repeated_labels(rest)

    def _without_a_counter(self, line: str) -> str:
        """A number at the start is a prefix if the line before had one too, a little lower."""
        match = _COUNTER.match(line)
        earlier, self._counter = self._counter, match
        if not match or not earlier or len(match[2]) != len(earlier[2]):
            return line
        # Two wrapped lines may each start with a size, though not a long one, nor one with a tab.
        is_plain = match[0].endswith("\t") or len(match[1]) >= _DIGITS_OF_A_TIME
        are_sizes = not is_plain and all(
            _UNIT.match(each.string, each.end()) for each in (match, earlier)
        )
        counts_up = 0 <= float(match[1]) - float(earlier[1]) < _MOST_COUNTER_STEP
        return line[match.end() :] if counts_up and not are_sizes else line

    def _follow(self, speaker: Speaker, text: str) -> None:
        # The end of a time or of "file:line" that was wrapped looks like srun's label.
        is_a_labelled_job = bool(self._speaker) and self._speaker[0].endswith(":")
        is_wrapped = self._may_end_in_a_number and text[:1].isdigit() and not is_a_labelled_job
        self._may_end_in_a_number = text[-1:] in _NUMBER_CHARACTERS
        if is_wrapped and len(speaker) == 1 and speaker[0].endswith(":"):
            return
        # A line that was wrapped after it got its prefix has less of one, or none.
        if speaker != self._speaker[: len(speaker)]:
            self._speaker = speaker

    def _without_repeated_labels(self, text: str) -> str:
        """A prefix of no known form shows by being on the line before too, but for its digits."""
        word = _MESSAGE_WORD.search(text, 0, _LONGEST_LABELS)
        labels = _LABEL.findall(text, 0, word.start() if word else _LONGEST_LABELS)
        if labels and labels[-1][-1] not in ":|>]-":
            labels.pop()
        if not labels:
            return text
        earlier, self._labels = self._labels, [each.translate(_WITHOUT_DIGITS) for each in labels]
        start = 0
        for label, shape, earlier_shape in zip(labels, self._labels, earlier, strict=False):
            if shape != earlier_shape:
                break
            start += len(label)
        return text[start:]
