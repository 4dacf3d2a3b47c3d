"""The `StreamTraits` of MEG. The supervising process loads this module, so it imports nothing heavy."""

from somstream.core.stream_type import RollupColumns, StreamTraits

TRAITS = StreamTraits(
    rollup_columns=RollupColumns(group_columns=("recording",), class_column="predicted"),
    # After a model reset, the pipeline needs the recording's description again.
    metadata_topic_suffixes=("info",),
)
