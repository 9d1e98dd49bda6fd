"""From every source to a decoded event.

    stream entry ──▶ decode.EntryDecoder ─┐
    file ──────────▶ files ───────────────┼─▶ renaming ─▶ decode.Decoder ─▶ a `decoded.Event`
    frame ─────────▶ frames ──────────────┘

Each source gives an event's *cells*, which are its raw values under the source's own names. `renaming` is the one step
that gives them our names. The decoder then reads them as the calibrator's *kind* says.

It imports nothing here, so that the client can use `frames` without the settings or SciPy.
"""
