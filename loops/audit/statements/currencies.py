"""Tell whether a word of a statement, such as `EUR`, `€` or `kr`, can mean a given currency.

Currencies share signs, so a sign never says which one is meant. It can only rule some out. Babel is slow to import, and
most commands never need it, so each function imports it.
"""

import unicodedata
from contextlib import suppress
from functools import lru_cache

# Babel has the signs of each locale, but lacks many of these everyday words.
_CURRENCIES_BY_WORD = {
    "euro": "EUR",
    "fr": "BIF CDF CHF DJF GNF KMF RWF XAF XOF XPF",
    "ft": "HUF",
    "kr": "DKK ISK NOK SEK",
    "kč": "CZK",
    "lei": "MDL RON",
    "r": "ZAR",
    "rm": "MYR",
    "rp": "IDR",
    "rs": "INR LKR MUR NPR PKR SCR",
    "zł": "PLN",
    "元": "CNY HKD MOP TWD",
    "円": "JPY",
}
# These signs serve any currency of such a name, even one that has another sign at home.
_SIGN_BY_NAME = {"dollar": "$", "peso": "$", "pound": "£"}
# The letters beside a sign begin the currency's code, as in AU$ or S$. These are the exceptions.
_CODE_BY_LETTERS = {"CAN": "CAD", "CDN": "CAD", "MEX": "MXN"}


@lru_cache(maxsize=1000)
def is_code(word: str) -> bool:
    from babel.numbers import is_currency

    return is_currency(word.upper())


def is_sign(word: str) -> bool:
    """Whether the word is a sign such as €, US$ or kr."""
    symbol, letters = _split(word)
    if not symbol:
        return word.casefold() in _CURRENCIES_BY_WORD
    return not letters or (letters.isalpha() and len(letters) <= 3)


@lru_cache(maxsize=1000)
def may_mean(word: str, currency: str) -> bool:
    """Whether a code or a sign can stand for this ISO 4217 currency. `$` can stand for CAD, and `US$` cannot."""
    from babel import Locale

    symbol, letters = _split(word)
    if is_code(letters):
        return letters.upper() == currency
    if not symbol:
        return currency in _CURRENCIES_BY_WORD.get(word.casefold(), "").split()
    signs = _signs_of(currency)
    if letters and word.upper() in Locale("root").currency_symbols.values():  # It is known everywhere, as US$ is.
        return word.upper() in signs
    country = _CODE_BY_LETTERS.get(letters.upper(), letters.upper())
    return word in signs or (currency.startswith(country) and any(symbol in sign for sign in signs))


@lru_cache(maxsize=1000)
def _signs_of(currency: str) -> set[str]:
    """Return the signs that a currency has internationally, in English, and in the countries that use it."""
    from babel import UnknownLocaleError
    from babel.core import get_global
    from babel.numbers import get_currency_name, get_currency_symbol

    name = get_currency_name(currency, locale="en").casefold()
    signs = {sign for word, sign in _SIGN_BY_NAME.items() if word in name}
    countries = get_global("all_currencies").get(currency, ())
    for locale in ("root", "en", *(f"und_{country}" for country in countries)):  # "und" asks for its main language.
        with suppress(UnknownLocaleError):
            signs.add(get_currency_symbol(currency, locale))
    return signs


def _split(word: str) -> tuple[str, str]:
    """Part a word's currency symbols from the rest, so that `US$` gives `$` and `US`."""
    symbols = "".join(character for character in word if unicodedata.category(character) == "Sc")
    return symbols, "".join(character for character in word if character not in symbols)
