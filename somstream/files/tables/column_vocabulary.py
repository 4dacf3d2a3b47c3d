"""Translate the words of column names and of categorical cells to English terms.

A word is matched whole, then as an abbreviation, then as a compound of two words, and last by a stem inside it.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import groupby

MAX_NAME_LENGTH = 256

# Each English term, with a pattern for its synonyms and translations. Patterns match whole words without accents.
_SYNONYM_PATTERNS = {
    "station": "stn|sta|mess?stelle|messstation|standort|estacion|estacao|stazione|stasjon|lieu|sitio|meetpunt|locatie"
    "|punto|ponto|luogo|lugar|ort|plaats|plats|lokal(itet)?"
    "|sito|sted|stacja|stanowisko|stanice|paikka|paikan|asema|istasyon|stasiun|vannlok(alitets?)?|станция|пункт|створ",
    "buoy": "bouee|boje|bo[yi]a|boei",
    "time": "heure|(uhr)?zeit|hora(rio)?|ora(rio)?|tijd(stip)?|tid(s?punkt)?|klok(kes?l[ae]tt?)?|klockslag|aika|czas"
    "|godzina|cas|saat|waktu|время",
    "date": "datum|fecha|dato|pvm|paivamaara|tarih|tanggal|дата",
    "year": "annee|jahr|ano|anno|jaar|vuosi|rok|год",
    "month": "mois|monat|mes|mese|maand|manad|maned|месяц",
    "day": "jour|dia|giorno|dag|день",
    "latitude": "lattitude|breite(ngrad)?|latitud(ine)?|breedtegraad|bredde(grad)?|широта",
    "longitude": "long[dt]itude|lange(ngrad)?|longitud(ine)?|lengtegraad|l(e|ae)ngde(grad)?|долгота",
    "depth": r"dep\d*|deph|prof|dyp|immersion",
    "sample": "prelevement|probe?nahme|provtagning|muestr(a|eo)|amostra(gem)?|coleta|campion(e|amento)|prelievo|prove"
    "|nayte|naytteenotto",
    "parameter": "param|parametre|parametro|parametr|kenngro(ss|s)e|messgrosse|suure|показатель",
    "value": "val|valeur|valor|valore|(mess)?wert|(meet)?waarde|(mat)?varde|verdi|vaerdi|arvo|wartosc|hodnota|значение",
    "result": "rs|resultat|resultado|risultato|ergebnis|resultaat|tulos|wynik",
    "unit": "units|uni|uom|unite|unidad|unidade|unita|einheit|eenheid|enhe[td]|yksikko|jednostka|единица",
    "name": "libelle|lb|nom|nombre|nome|naam|namn|navn|nimi|nazwa",
    "remark": "remarks|rmk|rq|remarque|bemerkung|opmerking",
    "limit": "limite|limiet|grenze",
    "identifier": "identificatie|identifiant|kennung",
    "description": "omschrijving|beschreibung|descripcion",
    "quality": "qualite|qualitat|kwaliteits?|calidad|qualidade|qualita|kvalitet|laatu",
    "flag": "marqueur|vlag|flagga?|lippu|bandera",
    "valid": "valide|valido|gultig",
    "status": "statut|oordeel|estado|stato",
    "number": "num|nr|nbr|numero|nummer",
    "code": "cd|codigo|codice|kode?",
    "surface": "top|surf|sfc|oberflache|superficie|oppervlakte?|overflade|overflate|yta|pinta",
    "mid": "middle",
    "bottom": "bot|btm|bott|fondo?|fundo|grund|boden|bodem|bunn|bund|botten|pohja",
    "water": "eau|agua|acqua|wasser|vatten|vann|vand|veden|wody|vody|воды",
    "chlorophyll": "[ck]h?loro(ph|f)[iy]ll?[ae]?",
    "oxygen": "ilt|happi|tlen|kyslik",
    "saturation": "sat|satn",
    "dissolved": "diss?|dissous|disuelto|dissolvido|disciolto|geloe?st(er)?|opgeloste?|liukoinen|rozpuszczony|oplost",
    "salinity": "salt",
    "temperature": "temp|tmp",
    "water temperature": "w(tr|at)?temp|[ow]tmp",
    "air": "aire|aria|ar|luft|lucht|ilman|powietrza|воздуха",
    "turbidity": "turb(id)?",
    "nitrate": "nitraa?t|nitrates|nitrat[oi]s?|azotany",
    "ammonium": "amm?onio",
    "phosphate": "(ortho|orto|o)phos|(ortho|orto|o)?(phosphat|phosphates?|fosfat[oi]?s?|fosfaat)",
    "po4": "po43",  # The charge in `PO₄³⁻`.
    "nitrogen": "azot[eo]?|nitrogeni?o|stic?kstoff?|kvave|kvaelstof|typpi",
    "phosphorus": "phosphore?|phosphorous|fosfor[oi]?",
    "total": "tot|totale|gesamt|totaal|totalt|kokonais|ogolny|общии",
}
# These are distinctive enough to be recognized inside an inflected word or a compound, and in text without spaces.
_STEM_PATTERNS = {
    "total nitrogen": "gesamtstickstoff|kokonaistyppi|totalkvave|全窒素|总氮|總氮|총질소",
    "total phosphorus": "gesamtphosphor|kokonaisfosfor|totalfosfor|全リン|全りん|总磷|總磷|총인",
    "oxygen": "oxygen(?!at)|oxigen|ossigen|oksygen|oksijen|oksigen|syrgas|^syre|sauerstoff|zuurstof|^ilt(?=ind|m|k)"
    "|^hapen|^tlen(?=em|u)|кислород|οξυγον|溶存酸素量?|溶解氧|溶氧量?|용존산소량?",
    "saturation": "saturac|saturaz|sa?e?ttigung|verzadiging|mattnad|ma?etning|kyllasty|nasyceni|насыщ|飽和度?|饱和度?",
    "salinity": "salini[td]|salzgehalt|zoutgehalte|salthalt|saltholdig|suolaisuus|zasolen|солен|tuzluluk"
    "|塩分|盐度|鹽度|염분",
    "water temperature": "水温|水溫|수온",
    "air temperature": "気温|气温|氣溫|기온",
    "temperature": "temperatuu?r|lampotila|teplota|sicakl|^suhu|температур",
    "chlorophyll": "[ck]h?loro(ph|f)[iy]l|хлорофилл|クロロフィル|叶绿素|葉綠素|클로로필",
    "turbidity": "turbidi?[te]|torbidit|true?bung|troebel|sameus|metnosc|мутность|濁度|浊度|탁도",
    "nitrate": "nitraa?t|нитрат|硝酸(態|盐|鹽)?",
    "ammonium": "ammonium|аммони|アンモニア|氨氮",
    "phosphate": "fosfaa?t|фосфат|リン酸|磷酸(盐|鹽)",
    "secchi": "sicht(?=tiefe)|sikt(?=e?d)|sigt(?=e?d)|nako(?=syv)|透明度",
    "depth": "profond(eur|ita)|profundidad|tiefe|diepte|djup|dybde|syvyys|g[lł]ebokosc|hloubka|derinlik|глубин"
    "|(採水|采样|採樣|観測|測定)?(水深|深度)|수심",
    "station": "havaintopaik|(測定|観測|調査)?地点|測点|站点|站位|測站|测站|断面|정점|측정소",
    "date time": "日時|일시",
    "date": "年月日|日付|日期|일자",
    "time": "時刻|時間|时间|시간",
    "latitude": "緯度|纬度|위도",
    "longitude": "経度|经度|經度|경도",
}
# Fixed-width formats abbreviate these by dropping vowels, as in `SALNTY` and `PHSPHT`.
_ABBREVIATED_TERMS = {
    "salinity": "salinity", "phosphate": "phosphate", "orthophosphate": "phosphate", "nitrate": "nitrate",
    "chlorophyll": "chlorophyll", "oxygen": "oxygen", "temp": "temperature", "pres": "pressure",
    "depth": "depth", "station": "station",
}  # fmt: skip
# Words that are written together with others: an instrument, or a modifier in a Germanic compound.
_COMPOUND_PREFIX_PATTERN = re.compile(r"flag|o?do|ctd|exo|ysi|sonde|water|sample|numerieke|waarneming|mess|site|start")
_COMPOUND_TERM_PATTERN = re.compile(r"o?do(sat)?|o2(sat)?|chla?|sal|oxy|fluor|ph|id|type|percent|pct")
_MAX_COMPOUND_LENGTH = 30
_LETTERS_WITHOUT_DECOMPOSITION = str.maketrans({"ø": "o", "æ": "ae", "ł": "l", "ı": "i", "º": "°", "μ": "u"})


def split_words(name: str) -> list[str]:
    """Return the lowercase words of `name` without accents: `StartTime/Oxygène` has `start`, `time` and `oxygene`."""
    decomposed = unicodedata.normalize("NFKD", name.replace("º", "°"))
    # Marks from U+3099 on are part of a Japanese letter.
    text = "".join(
        character for character in decomposed if not unicodedata.combining(character) or character > "\u3098"
    )
    text = " ".join(split_case(unicodedata.normalize("NFC", text))).casefold()
    return re.findall(r"[^\W_]+|[%°]", text.translate(_LETTERS_WITHOUT_DECOMPOSITION))


def split_case(text: str) -> list[str]:
    """Split `text` between the words of camel case, and between Latin and East Asian letters."""
    return re.split(
        r"(?<=\d)(?=[A-Z][a-z]{2})|(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{3})|(?<=pH|Cd|Lb|Rs|Rq|Id|No|Is)(?=[A-Z])"
        r"|(?<=[A-Za-z])(?=[\u3040-\ud7ff])|(?<=[\u3040-\ud7ff])(?=[A-Za-z])",
        text,
    )


@lru_cache(maxsize=4096)
def translate_column_name(name: str) -> str:
    """Return the words of `name` joined with spaces, with each known synonym replaced by its English term."""
    terms = " ".join(map(_translate_word, split_words(name[:MAX_NAME_LENGTH]))).split()
    # A bilingual name, such as `VALUE_VALEUR`, repeats its term.
    return " ".join(term for term, _ in groupby(terms))


def _compile_terms(patterns_by_term: dict[str, str]) -> re.Pattern[str]:
    """Return one pattern whose `lastgroup` is the matching term, with underscores for spaces."""
    return re.compile("|".join(f"(?P<{term.replace(' ', '_')}>{text})" for term, text in patterns_by_term.items()))


_SYNONYM_PATTERN = _compile_terms(_SYNONYM_PATTERNS)
_STEM_PATTERN = _compile_terms(_STEM_PATTERNS)
_TERMS_BY_ABBREVIATION = {
    re.compile(re.sub(r"(?<=.)([aeiou])", r"\1?", text)): term for text, term in _ABBREVIATED_TERMS.items()
}


@lru_cache(maxsize=8192)
def _translate_word(word: str) -> str:
    if term := _translate_simple_word(word):
        return term
    if (match := re.fullmatch(r"([a-z]{3,})(\d+)", word)) and (term := _translate_word(match[1])) != match[1]:
        return f"{term} {match[2]}"
    for index in range(2, len(word) - 1 if len(word) <= _MAX_COMPOUND_LENGTH else 0):
        head = word[:index]
        tail = word[index:]
        first = head if _COMPOUND_PREFIX_PATTERN.fullmatch(head) else index > 2 and _translate_modifier(head)
        if first and (second := _translate_simple_word(tail) or (_COMPOUND_TERM_PATTERN.fullmatch(tail) and tail)):
            return f"{first} {second}"
    return _translate_stems(word)


def _translate_stems(word: str) -> str:
    """Translate each stem in `word`. A prefix stays a word of its own, because it may change the meaning."""
    match = _STEM_PATTERN.search(word)
    if not match:
        return word
    prefix = word[: match.start()]
    suffix = word[match.end() :]
    is_inflection = len(suffix) <= 3 and not _STEM_PATTERN.search(suffix)
    terms = [_translate_modifier(prefix) or prefix, _get_term(match), "" if is_inflection else _translate_word(suffix)]
    return " ".join(filter(None, terms))


def _translate_modifier(word: str) -> str:
    """Translate the first word of a compound, which may end in a linking s."""
    return _translate_simple_word(word) or _translate_simple_word(word.removesuffix("s"))


def _translate_simple_word(word: str) -> str:
    if word in _SYNONYM_PATTERNS:
        return word
    if match := _SYNONYM_PATTERN.fullmatch(word) or _STEM_PATTERN.fullmatch(word):
        return _get_term(match)
    return next((term for pattern, term in _TERMS_BY_ABBREVIATION.items() if pattern.fullmatch(word)), "")


def _get_term(match: re.Match[str]) -> str:
    return (match.lastgroup or "").replace("_", " ")
