"""Infer a variable's `flag_scheme` from the names and the codes of its flag columns, and from the file's legend."""

import re
from collections import Counter
from typing import NamedTuple

from somstream.files.tables.cell_parsing import is_missing
from somstream.water.config_inference.column_contents import MAX_CATEGORY_COUNT
from somstream.water.flag_schemes import FlagMeaning, FlagScheme, parse_flag, parse_phrase, parse_qualifier, split_codes

# A laboratory's letters, which elsewhere may mean "bad", "doubtful", "invalid" or "questionable".
_AMBIGUOUS_CODES = frozenset("BCDHIKOQTY")
_UNAMBIGUOUS_CODES = ("LT", "GT", "ND", "BDL", "BLD", "DNQ")
_LABORATORY_NAME_PATTERN = re.compile(r"(?i)qual(?!it)|remark|_q$|_cd$")
_VALIDITY_NAME_PATTERN = re.compile(r"(?i)(?<!in)valid(?!at)|good|pass|accept|ok\b")
_TRUTH_VALUES = {"1": True, "true": True, "yes": True, "y": True, "0": False, "false": False, "no": False, "n": False}


class SchemeInference(NamedTuple):
    """A value for `flag_scheme`.

    Attributes
    ----------
    evidence : str
        The reason for `scheme` if it is a guess, else "".
    unknown_codes : tuple of str
        The codes whose meaning nothing tells. `scheme` is then a table, in which they are "suspect".
    """

    scheme: FlagScheme
    evidence: str = ""
    unknown_codes: tuple[str, ...] = ()


def infer_flag_scheme(code_counts_by_column: dict[str, Counter[str]], preamble: str) -> SchemeInference:
    """Return one scheme for all columns, given how often each code occurs in each."""
    codes_by_column = {name: _list_codes(counts) for name, counts in code_counts_by_column.items()}
    inferences = {
        name: _infer_column_scheme(name, codes, code_counts_by_column[name], preamble)
        for name, codes in codes_by_column.items()
        if codes
    }
    schemes = [inference.scheme for inference in inferences.values() if inference.scheme]
    evidence = "; ".join(dict.fromkeys(filter(None, (inference.evidence for inference in inferences.values()))))
    unknown_codes = [code for inference in inferences.values() for code in inference.unknown_codes]
    if len(inferences) == 1:
        return next(iter(inferences.values()))
    if all(isinstance(scheme, str) and scheme == schemes[0] for scheme in schemes):
        return SchemeInference(schemes[0] if schemes else None, evidence)
    table: dict[str, FlagMeaning] = {}
    for name, inference in inferences.items():
        for code in codes_by_column[name][:MAX_CATEGORY_COUNT]:
            meaning = parse_flag(code, inference.scheme) or "suspect"
            if table.setdefault(code, meaning) != meaning:
                unknown_codes.append(code)
    return SchemeInference(table, evidence, tuple(dict.fromkeys(unknown_codes)))


def _list_codes(code_counts: Counter[str]) -> list[str]:
    """Return the distinct codes, with the most frequent first."""
    codes = (re.sub(r"^(-?\d+)\.0$", r"\1", code.strip()) for code, _ in code_counts.most_common())
    return [code for code in dict.fromkeys(codes) if code.casefold() not in ("", "na", "nan")]


def _infer_column_scheme(name: str, codes: list[str], code_counts: Counter[str], preamble: str) -> SchemeInference:
    if any(re.match(r"<-?\d>", code) for code in codes):
        return SchemeInference("nerrs")
    for scheme in ("qartod", "seadatanet", "odv"):
        if scheme in name.casefold():
            return SchemeInference(scheme)
    if re.fullmatch(r"QF( #\d+)?", name) and set(codes) <= set("0148"):
        return SchemeInference("odv", "QF is the name of Ocean Data View's flags, in which 4 is suspect and 8 fails")
    legend = {code: meaning for code in codes[:MAX_CATEGORY_COUNT] if (meaning := _find_in_legend(code, preamble))}
    if len(legend) == len(codes):
        return SchemeInference(legend, "the flags are read as the text above the header defines them")
    if all(code.casefold() in _TRUTH_VALUES for code in codes) and (inference := _infer_boolean_scheme(name, codes)):
        return inference
    if inference := _infer_numeric_scheme(name, [code for code in codes if re.fullmatch(r"-?\d+", code)]):
        return inference

    is_laboratory_code = bool(_LABORATORY_NAME_PATTERN.search(name))
    meanings = {
        code: "good" if is_missing(code) and code.isalpha() else parse_qualifier(code)
        for code in codes[:MAX_CATEGORY_COUNT]
        if is_laboratory_code
        or parse_phrase(code)
        or code.upper() in _UNAMBIGUOUS_CODES
        or _AMBIGUOUS_CODES.isdisjoint(split_codes(code.upper()))
    }
    if len(meanings) == len(codes) and all(meanings.values()) and not legend:
        return SchemeInference(None)
    table = {code: meaning for code, meaning in meanings.items() if meaning} | legend
    evidence = ""
    if codes[0] not in table and code_counts.most_common(1)[0][0].strip():  # Empty cells are not more frequent.
        table[codes[0]] = "good"
        evidence = f'the most frequent flag, "{codes[0]}", is taken as good'
    unknown_codes = tuple(code for code in codes[:MAX_CATEGORY_COUNT] if code not in table)
    return SchemeInference(table | dict.fromkeys(unknown_codes, "suspect"), evidence, unknown_codes)


def _find_in_legend(code: str, preamble: str) -> FlagMeaning | None:
    """Return the meaning that text like `3 = bad`, `3 (bad)` or `bad = 3` gives to `code`."""
    escaped_code = re.escape(code)
    words = r"([^\W\d][^\d,;=\n\t]{1,60})"
    patterns = (
        rf'(?<![\w.:/-]){escaped_code}"?(?: ?[=:(–-] ?|\t| +){words}',
        rf"{words} ?[=(] ?{escaped_code}(?![\w.])",
    )
    # The next entry of a list may start with a letter as its code.
    texts = (
        re.split(r" \w{1,2} ?[:(]", match[1])[0] for pattern in patterns for match in re.finditer(pattern, preamble)
    )
    return next(filter(None, map(parse_phrase, texts)), None)


def _infer_boolean_scheme(name: str, codes: list[str]) -> SchemeInference | None:
    """A raised flag marks a problem, unless the name says that it marks a valid value."""
    raised_meaning: FlagMeaning = "non_detect" if re.search("(?i)censor|below|lod|loq", name) else "fail"
    is_validity = bool(_VALIDITY_NAME_PATTERN.search(name))
    if not is_validity and codes[0] == "1" and raised_meaning == "fail":
        return None
    table: dict[str, FlagMeaning] = {
        code: "good" if _TRUTH_VALUES[code.casefold()] == is_validity else raised_meaning for code in codes
    }
    if set(codes) <= {"0", "1"} and not is_validity:
        table = {"0": "good", "1": raised_meaning}
    return SchemeInference(table, f'in "{name}", a {"cleared" if is_validity else "raised"} flag marks a problem')


def _infer_numeric_scheme(name: str, numbers: list[str]) -> SchemeInference | None:
    """Return the published scheme that has all of `numbers`, and in which the most frequent one is good."""
    evidence = f"the codes are {', '.join(sorted(numbers)[:10])}"
    if not numbers:
        return None
    if set(numbers) <= set(map(str, range(-5, 6))) and (name.casefold().startswith("f_") or min(numbers) < "0"):
        return SchemeInference("nerrs", evidence)
    if set(numbers) <= set("12349"):
        return SchemeInference("qartod", f"{evidence}, so 3 is suspect and 4 fails")
    if numbers[0] == "1" and set(numbers) <= set("0123456789"):
        return SchemeInference("seadatanet", f"{evidence}, so 3 is suspect and 4 fails")
    return None
