"""Column titles that indicate a column's role."""

import re
from collections.abc import Sequence

VALUE_TITLES = ["tie", "weight", "weights", "wt", "value", "strength", "count", "freq", "frequency", "n"]
# For each option that selects rows: the titles of the columns that require a selection, and of those that allow one.
# The latter often describe ties that coexist.
SELECTOR_TITLES = {
    "wave": (r"(wave|period|round|time ?point|timeset)[ _.]?(id|no|nr|number)?", r"year|time|timestamp|date|t"),
    "relation": (r"relation|layer|network", r"((tie|edge|relation)[ _.]?)?type|relationship|kind"),
}

_ENDPOINT_PAIRS = [
    ("source", "target"),
    ("from", "to"),
    ("sender", "receiver"),
    ("ego", "alter"),
    ("tail", "head"),
    (".tail", ".head"),
    ("src", "dst"),
]
_IDENTIFIER_SUFFIX = re.compile(r"[ _.]?(node)?[ _.]?(id|name|label)?$")
_GENERIC_ENDPOINT = re.compile(r"[VX]\d+|[ijuv]")
_NODE_TITLE = re.compile(
    r"(id|name|label|node|vertex|actor|person|who|student|pupil|member|employee|user|author|respondent|nominee|friend"
    r"|partner|country|firm|family|whom)s?([ _.]?(id|names?|\d)|[ _.][abij])?",
    re.IGNORECASE,
)
_GROUP_TITLE = re.compile(
    r"(event|club|group|org|organi[sz]ation|board|committee|team|project|movie|film|paper|article|item|product|course"
    r"|affiliation|meeting|company|firm|class|school|bill|tag|venue)s?([ _.]?(id|name|title))?",
    re.IGNORECASE,
)
_NOMINEE_TITLE = re.compile(
    r"friend|nomin|alter|choice|advi[cs]|contact|neighbou?r|target|peer|lik(e|ing)|(?<![a-z])(nom|pick)s?(?![a-z])",
    re.IGNORECASE,
)
# A number is a rank unless it is a year, or follows a word for a wave.
_WAVE_NUMBER = re.compile(r"(?<![a-z])(w|wave|t|time|year|round)[ _.]?\d+|\d{4}")
_RANK = re.compile(r"\d+(st|nd|rd|th)?|(?<![a-z])(first|second|third|fourth|fifth)(?![a-z])|(?<=[ _.])[a-e]$")


def strip_rank(title: str) -> str:
    """Returns a lowercase `title` without its last rank: "friend_w1" for "friend2_w1", and "q1" for "q1_2"."""
    ranks = list(_RANK.finditer(_WAVE_NUMBER.sub(lambda match: "w" * len(match[0]), title)))
    return (title[: ranks[-1].start()] + title[ranks[-1].end() :]).strip(" _.#-") if ranks else title


def is_selector_title(title: str, option: str, is_optional: bool = False) -> bool:
    """Returns whether `title` heads a column that requires a selection by `option`, or that allows one."""
    return re.fullmatch(SELECTOR_TITLES[option][is_optional], title, re.IGNORECASE) is not None


def is_edge_data_title(title: str) -> bool:
    """Returns whether `title` heads the values or the times of ties, so that its cells are not labels."""
    return title.lower() in VALUE_TITLES or any(is_selector_title(title, "wave", flag) for flag in (False, True))


def find_endpoint_titles(header: Sequence[str]) -> tuple[str, str] | None:
    """Returns the lowercase titles of the source and target columns, if `header` has a conventional pair."""
    titles = [title.lower() for title in header]
    for by_stem in ({t: t for t in titles}, {_IDENTIFIER_SUFFIX.sub("", t): t for t in reversed(titles)}):
        for source, target in _ENDPOINT_PAIRS:
            if source in by_stem and target in by_stem:
                return by_stem[source], by_stem[target]
    return None


def is_node_title(title: str) -> bool:
    """Returns whether `title` is conventional for a column of labels, such as "name", "person_id" or "node1"."""
    return _NODE_TITLE.fullmatch(title) is not None


def is_endpoint_title(title: str) -> bool:
    """Returns whether `title` can head an endpoint column. Such a title can also be a node's label."""
    return is_node_title(title) or _GENERIC_ENDPOINT.fullmatch(title) is not None


def is_group_title(title: str) -> bool:
    """Returns whether `title` is conventional for the second mode of an affiliation network, such as "club_id"."""
    return _GROUP_TITLE.fullmatch(title) is not None


def is_nominee_title(title: str) -> bool:
    """Returns whether `title` is conventional for a survey's nominees, such as "friend2" or "first choice"."""
    return _NOMINEE_TITLE.search(title) is not None
