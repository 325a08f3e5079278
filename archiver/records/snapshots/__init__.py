"""The models of the snapshots, and how to make a correct total of their rows.

A pass writes rows that all have its time as `@timestamp`. Rows of different `Level` count the same things again, so
every search selects one level. Each model's docstring lists its levels. Once all its other rows are stored, a pass
writes one row of `Level: pass` for each kind. It has `Passes: 1` and no gauge. The state "now", or at a past time, is
the rows whose `@timestamp` equals that of the latest such row. `store.indices` keeps an alias on those.

To chart a gauge X over a bucket of time that holds several passes:

- In a search of our own, under any filter or split: sum(X) of the level, over sum(Passes) of the `pass` rows, which
  are counted outside the filter and the split. This is exact.
- In Lens or a classic visualisation, for the whole pool: the average of X at `Level: total`, one row a pass. Exact.
- There, for a level with one row a key in every pass (`schedd`, `site`, `negotiator`, `entry`, `source`): the average
  of X split by that key, stacked or collapsed by sum. Exact, and a schedd that did not answer has no reading.
- There, under any filter or split: sum(XSeconds) per second of the bucket (Lens: `timeScale: s`; TSVB: divide by
  `params._interval / 1000`). XSeconds is X times `Interval`. This is exact when the bucket is a multiple of the
  interval, and ripples otherwise; a missed pass is a dip.

What could not be read is absent, never 0. `events` are not gauges: count them.
"""
