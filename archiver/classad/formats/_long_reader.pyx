# cython: language_level=3, boundscheck=False, wraparound=False
"""The compiled reader of the long form. It reads only regular ads; `long_format` reads any other text."""

from cpython.conversion cimport PyOS_string_to_double
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcmp, memcpy

import sys

cdef extern from *:
    dict _PyDict_NewPresized(Py_ssize_t size)

cdef enum:
    MAX_NAME = 256
    MAX_DIGITS = 18  # a number of this many digits always fits into 64 bits
    MAX_REAL = 40
    MAX_NESTED = 4096
    USUAL_LINE = 24  # characters, for guessing the number of attributes
    NAME_SLOTS = 8192
    SLOT_CHARACTERS = 63

cdef struct Spelling:
    unsigned char size
    char text[SLOT_CHARACTERS]

# The names seen last, by hash, as written and in lower case. A known name need not be checked, made or hashed.
cdef Spelling _spellings[NAME_SLOTS]
cdef list _names = [None] * NAME_SLOTS


def read_regular(str text not None, is_secret):
    """Return the ad's values by lower-case name, and the names of the values that are left as text, such as expressions.

    Return None unless every line is `Name = value` and no name is repeated. A nested ad loses each string whose
    name `is_secret`.
    """
    cdef Py_ssize_t size, length, lines = 0
    cdef const char *line
    cdef const char *line_end
    cdef const char *value_start
    try:
        line = PyUnicode_AsUTF8AndSize(text, &size)
    except UnicodeEncodeError:
        return None
    cdef const char *end = line + size
    cdef dict values = _PyDict_NewPresized(size // USUAL_LINE)
    cdef list unread = []
    while True:
        line_end = <const char *>memchr(line, c"\n", end - line)
        if line_end == NULL:
            line_end = end
        name = _name(line, line_end - line, &length)
        if name is None:
            return None
        value_start = line + length + 3
        value = _constant(value_start, line_end - value_start)
        if value is None:
            value = _flat_ad(value_start, line_end, is_secret)
        if value is None:
            value = PyUnicode_DecodeUTF8(value_start, line_end - value_start, NULL)
            unread.append(name)
        values[name] = value
        lines += 1
        if line_end == end:
            return (values, unread) if len(values) == lines else None
        line = line_end + 1


cdef object _name(const char *line, Py_ssize_t size, Py_ssize_t *length):
    """Return the name before ` = ` in lower case, or None."""
    cdef const char *end = <const char *>memchr(line, c" ", size)
    if end == NULL or end == line or line + size - end < 3 or end[1] != c"=" or end[2] != c" ":
        return None
    length[0] = size = end - line
    if size > SLOT_CHARACTERS:
        return _new_name(line, size)
    cdef size_t slot = _hash(line, size) % NAME_SLOTS
    if _spellings[slot].size != size or memcmp(_spellings[slot].text, line, size) != 0:
        _names[slot] = _new_name(line, size)
        _spellings[slot].size = size
        memcpy(_spellings[slot].text, line, size)
    return _names[slot]


cdef inline uint64_t _hash(const char *text, Py_ssize_t size) noexcept:
    """Hash eight bytes at a time."""
    cdef uint64_t digest = size, piece = 0
    cdef Py_ssize_t at
    if size < 8:
        for at in range(size):
            piece = piece << 8 | <unsigned char>text[at]
    else:
        for at in range(0, size - 8, 8):
            memcpy(&piece, text + at, 8)
            digest = (digest ^ digest >> 29 ^ piece) * 0x9E3779B97F4A7C15ULL
        memcpy(&piece, text + size - 8, 8)
    return (digest ^ digest >> 29 ^ piece) * 0x9E3779B97F4A7C15ULL >> 48  # the best mixed bits


cdef object _new_name(const char *text, Py_ssize_t size):
    cdef Py_ssize_t at
    if size > MAX_NAME:
        return None
    for at in range(size):
        if not (_is_word(text[at]) or text[at] == c"."):
            return None
    return sys.intern(PyUnicode_DecodeUTF8(text, size, NULL).lower())


cdef object _flat_ad(const char *text, const char *end, is_secret):
    """Parse a nested ad of constants, such as `[ Who = "itself"; When = 1 ]`. Return None for other text."""
    if not 4 < end - text < MAX_NESTED or text[0] != c"[" or memcmp(end - 2, b" ]", 2) != 0:
        return None
    cdef dict members = {}
    cdef const char *start
    end -= 2
    while end - text > 2 and text[1] == c" " and not c"0" <= text[2] <= c"9":
        start = text = text + 2
        while text < end and _is_word(text[0]):
            text += 1
        if text == start or end - text < 4 or memcmp(text, b" = ", 3) != 0:
            return None
        name = PyUnicode_DecodeUTF8(start, text - start, NULL)
        start = text = text + 3
        while text < end and text[0] != c";":  # a string with a semicolon is left to the Python reader
            if text[0] == c"\\" or 0 <= text[0] < 32:
                return None
            text += 1
        value = _constant(start, text - start)
        if value is None:
            return None
        if start[0] != c'"' or not is_secret(name):
            members[name] = value
        if text == end:
            return members
    return None


cdef inline bint _is_word(char letter) noexcept:
    return c"a" <= letter <= c"z" or c"A" <= letter <= c"Z" or c"0" <= letter <= c"9" or letter == c"_"


cdef object _string(const char *text, Py_ssize_t size):
    """Parse the text between a string's quotes. Return None if an inner quote has no backslash."""
    cdef const char *end = text + size
    cdef const char *quote = <const char *>memchr(text, c'"', size)
    cdef str value = PyUnicode_DecodeUTF8(text, size, NULL)
    if quote == NULL:
        return value
    while quote != NULL:
        if quote[-1] != c"\\":
            return None
        quote = <const char *>memchr(quote + 1, c'"', end - quote - 1)
    return value.replace('\\"', '"')


cdef object _constant(const char *text, Py_ssize_t size):
    """Parse a boolean, a number or a string. Return None for other text."""
    if size >= 2 and text[0] == c'"':
        return _string(text + 1, size - 2) if text[size - 1] == c'"' else None
    if size == 4 and memcmp(text, b"true", 4) == 0:
        return True
    if size == 5 and memcmp(text, b"false", 5) == 0:
        return False
    return _number(text, size)


cdef object _number(const char *text, Py_ssize_t size):
    cdef char terminated[MAX_REAL + 1]
    cdef long long whole = 0
    cdef Py_ssize_t start = 1 if size and text[0] == c"-" else 0
    cdef Py_ssize_t at = _after_digits(text, start, size)
    if at == start or at - start > MAX_DIGITS or (text[start] == c"0" and (at - start > 1 or start)):
        return None
    if at == size:
        for at in range(start, size):
            whole = whole * 10 + (text[at] - c"0")
        return -whole if start else whole
    if text[at] != c"." or size > MAX_REAL:
        return None
    start = at + 1
    at = _after_digits(text, start, size)
    if at == start:
        return None
    if size - at == 4 and text[at] in b"eE" and text[at + 1] in b"+-":  # a two-digit exponent cannot overflow
        at = _after_digits(text, at + 2, size)
    if at != size:
        return None
    memcpy(terminated, text, size)
    terminated[size] = 0
    return PyOS_string_to_double(terminated, NULL, NULL)


cdef inline Py_ssize_t _after_digits(const char *text, Py_ssize_t at, Py_ssize_t size) noexcept:
    while at < size and c"0" <= text[at] <= c"9":
        at += 1
    return at
