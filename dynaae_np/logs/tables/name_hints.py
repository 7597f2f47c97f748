"""What a column's name suggests about its role. The column's values must then prove it."""

import re
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from dynaae_np.logs.recording import END_WORDS


class Role(StrEnum):
    """What a column is used for."""

    SENSOR = "sensor"
    ACTION = "action"
    NEXT = "next"
    REWARD = "reward"
    EPISODE = "episode"
    END_FLAG = "end flag"
    START_FLAG = "start flag"
    CLOCK = "clock"
    COUNTER = "counter"
    UNUSED = "unused"


class Strength(IntEnum):
    """How much a name says. The less it says, the more the values must show."""

    PARTIAL = auto()  # a keyword among other words: `time_of_flight`, `gear_number`
    WEAK = auto()  # a keyword that may also name a sensor: `t`, `index`, `run`, `return`
    STRONG = auto()  # a keyword and modifiers alone: `sim_time_ms`, `episode_id`


class NameHint(NamedTuple):
    """The role that a name suggests, and how strongly."""

    role: Role
    strength: Strength


NO_HINT = NameHint(Role.SENSOR, Strength.PARTIAL)
FLAG_ROLES = (Role.END_FLAG, Role.START_FLAG)
TIME_ROLES = (Role.CLOCK, Role.COUNTER)

EPISODE_WORDS = "episodes?|trial|trajectory|traj|rollout|env"
GROUP_WORDS = "ep|run|demo|session|flight|recording|experiment|file|seed|robot|agent|worker"
ORDINAL_WORDS = "index|idx|number|num|nr|no|ids?|uu?id"
CLOCK_WORDS = "time|time_?stamp|stamp|date|date_?time|clock|uptime|elapsed|zeit|tiempo"
TIME_UNITS = "[mun]?secs?|[munµμ]s|(milli|micro|nano)(s|secs?|seconds)|seconds?|minutes?|hours?"
COUNTER_WORDS = "steps?|seq|frames?|samples?|ticks?|count|cnt|counter|line|cycle|iter|iteration|row"
ROW_NUMBER_WORDS = "index|idx|row|number"
UNNAMED_PATTERN = "|unnamed_[0-9]+|(index_)?level_0"  # as pandas writes its index
OUTCOME_WORDS = "rewards?|rews?|returns?|success"
DIAGNOSTIC_WORDS = "log_?probs?|logp|logits?|advantages?|q_?values?|value_?estimates?|vf_preds"
TIME_MODIFIERS = (
    "episode|ep|env|total|global|sim|simulation|wall|real|sys|system|unix|epoch|utc|gps|ros|host|"
    "local|abs|absolute|rel|relative|elapsed|current|log|boot|since|start|field|header"
)


def _combine(keywords: str, modifiers: str) -> str:
    """Build a pattern for a keyword among modifiers, with or without separators."""
    return f"(({modifiers})_?){{0,3}}({keywords})(_?({modifiers})){{0,3}}"


def _contain(keywords: str) -> str:
    """Build a pattern for a name of which any word is a keyword."""
    return f"(.*_)?({keywords})(_.*)?"


# The first pattern that matches the whole name decides.
HINT_PATTERNS = {
    Strength.STRONG: [
        (Role.REWARD, "(next_)?(rewards?|rews?)"),
        (Role.UNUSED, f"((is|info|next|episode|ep|total)_?)+({OUTCOME_WORDS})|task_index"),
        (Role.UNUSED, "return|success|dt|notes"),
        (Role.UNUSED, _combine(DIAGNOSTIC_WORDS, "actions?|[0-9]+")),
        (Role.UNUSED, "actions?_(probs?|entropy|mask|is_pad|std|sigma|dist_inputs)(_[0-9]+)?"),
        (Role.END_FLAG, _combine(END_WORDS, f"is|flag|info|next|ep|time_?limit|{EPISODE_WORDS}")),
        (Role.END_FLAG, "is_last|(is_)?(episode|ep)_ends?|end_of_episode|reset_buf"),
        (Role.START_FLAG, "is_first|(is_)?((episode|ep)_starts?|new_episode|reset)"),
        (Role.CLOCK, _contain("timestamps?|stamp|datetime")),
        (Role.CLOCK, _combine(CLOCK_WORDS, f"{TIME_MODIFIERS}|{TIME_UNITS}|s|action")),
        (Role.ACTION, "actions?(_[0-9]+)*"),
        (Role.COUNTER, _combine("(time_?)?steps?|seq", f"{TIME_MODIFIERS}|{ORDINAL_WORDS}")),
        (Role.COUNTER, f"(frame|sample)_?({ORDINAL_WORDS})|loop_?iteration"),
        (Role.EPISODE, f"(current_)?({EPISODE_WORDS})(_?({ORDINAL_WORDS}|name|label|count))?"),
        (Role.EPISODE, f"({GROUP_WORDS})_?(ids?|uu?id)"),
    ],
    Strength.WEAK: [
        (Role.UNUSED, f"{OUTCOME_WORDS}|values?|discount|dt|delta_time|fps"),
        (Role.UNUSED, "(note|remark|comment)s?"),
        (Role.UNUSED, "next_.*|actions?_(values?|probability|mean|mu|noise|raw|clipped)(_[0-9]+)?"),
        (Role.ACTION, "action.*"),
        (Role.COUNTER, f"{UNNAMED_PATTERN}|{ROW_NUMBER_WORDS}|id|[ikn]"),
        (Role.COUNTER, _combine(COUNTER_WORDS, ORDINAL_WORDS)),
        (Role.CLOCK, _combine(f"t|tout|{TIME_UNITS}", f"{TIME_MODIFIERS}|{TIME_UNITS}|s")),
        (Role.EPISODE, f"({GROUP_WORDS}|.*_episode)(_?({ORDINAL_WORDS}|name|label))?"),
    ],
    Strength.PARTIAL: [
        (Role.SENSOR, _contain("(prev|previous|last)_actions?")),
        (Role.ACTION, _contain("actions?") + "|acts?(_[0-9]+)?"),
        (Role.UNUSED, _contain(f"rewards?|{DIAGNOSTIC_WORDS}")),
        (Role.END_FLAG, _contain(f"{END_WORDS}|reset")),
        (Role.EPISODE, f".*_({ORDINAL_WORDS}|{EPISODE_WORDS}|{GROUP_WORDS})"),
        (Role.SENSOR, _contain("to|until|remaining|left")),  # a countdown is no clock
        (Role.CLOCK, _contain(f"[a-z]*time|timer|epoch|{CLOCK_WORDS}")),
        (Role.COUNTER, _contain(COUNTER_WORDS)),
        (Role.UNUSED, "episode_.*"),  # its length, its outcome
    ],
}


def infer_name_hint(name: str) -> NameHint:
    """Return the role that a column's name suggests."""
    phrase = join_words(name)
    if name.startswith("T") and phrase == "t":  # a temperature, unless it is as regular
        return NameHint(Role.COUNTER, Strength.WEAK)
    for strength, patterns in HINT_PATTERNS.items():
        for role, pattern in patterns:
            if re.fullmatch(pattern, phrase):
                return NameHint(role, strength)
    return NO_HINT


def join_words(name: str) -> str:
    """Join a name's words and numbers by underscores, in lower case and without a unit."""
    name = re.sub(r"\x1b\[[\d;]*m", "", name)  # colours, in a table captured from a terminal
    name = re.sub(r"(?<=.)[(\[][^\d)\]][^)\]]*[)\]]\s*$", "", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    name = re.sub(r"#\s*$", " number", name)
    return "_".join(re.findall(r"[^\W\d_]+|\d+", name.lower()))
