"""Feeds damaged ads to a build of the compiled reader: `python fuzz_compiled.py COUNT SEED < ads`, beside that build.

It imports nothing else, so that all that runs under the sanitizer is the reader and Python itself.
"""

import random
import sys

PIECES = [*'[];"\\\n =.-+eE09\0é€😀\ud800', " = ", "true", "9" * 19, "n" * 257, "1." + "0" * 39]


def damaged(lines, chance):
    text = "\n".join(chance.sample(lines, chance.randint(1, 4)))
    for _ in range(chance.randint(0, 2)):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice(["", *PIECES]) + text[at + chance.choice([0, 0, 1, 5, 10_000]) :]
    return text


if __name__ == "__main__":
    from _long_reader import read_regular

    count, seed = map(int, sys.argv[1:])
    lines, chance = sys.stdin.read().splitlines(), random.Random(seed)
    sys.stdout.write(str(sum(read_regular(damaged(lines, chance), str.isupper) is not None for _ in range(count))))
