"""KQL as a query for the server."""

import json
import re

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|<=|>=|[<>():]|[^\s<>():"]+')
_RANGES = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


def all_of(clauses):
    return {"bool": {"filter": list(clauses)}}


def none_of(clauses):
    return {"bool": {"must_not": list(clauses)}}


def translate(query, check_field):
    """`query` is a saved `{query, language}`. `check_field` is called with each field that it names."""
    assert query["language"] == "kuery"
    tokens = _TOKEN.findall(query["query"])[::-1]

    def take(word):
        return tokens and tokens[-1].lower() == word and tokens.pop()

    def either(field):
        parts = [both(field)]
        while take("or"):
            parts.append(both(field))
        return {"bool": {"should": parts, "minimum_should_match": 1}}

    def both(field):
        parts = [single(field)]
        while take("and"):
            parts.append(single(field))
        return all_of(parts)

    def single(field):
        if take("not"):
            return none_of([single(field)])
        if take("("):
            inner = either(field)
            assert take(")"), query
            return inner
        if field:
            return _value(field, tokens.pop())
        field, operator = tokens.pop(), tokens.pop()
        check_field(field)
        return single(field) if operator == ":" else {"range": {field: {_RANGES[operator]: tokens.pop()}}}

    found = either(None) if tokens else {"match_all": {}}
    assert not tokens, query
    return found


def _value(field, text):
    if text == "*":
        return {"exists": {"field": field}}
    if text.startswith('"'):
        return {"match_phrase": {field: json.loads(text)}}
    return {"query_string": {"fields": [field], "query": text}} if "*" in text else {"match": {field: text}}
