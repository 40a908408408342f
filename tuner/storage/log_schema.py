"""The tables of the prediction log. Times are nanoseconds since 1970, and values are JSON."""

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, String, Table, Text

metadata = MetaData()

# One row for each trained model and all its later versions. Writers lock it, so that both
# sequences increase in commit order.
lineages = Table(
    "tuner_lineages",
    metadata,
    Column("lineage_id", Integer, primary_key=True),
    Column("name", String(64), nullable=False, unique=True),
    # Random. It distinguishes this log's sequences from those of another database.
    Column("log_id", String(32), nullable=False),
    Column("last_position", BigInteger, nullable=False, default=0),
    Column("last_label_sequence", BigInteger, nullable=False, default=0),
    # A saved model has learned every label up to this one.
    Column("learned_label_sequence", BigInteger, nullable=False, default=0),
    # Each distinct pair of input and output column names, in order of first use.
    Column("layouts", Text, nullable=False, default="[]"),
)

predictions = Table(
    "tuner_predictions",
    metadata,
    Column("lineage_id", Integer, primary_key=True, autoincrement=False),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    # The row's timestamp, or else the time at which it was logged.
    Column("time", BigInteger, nullable=False),
    Column("model_version", BigInteger, nullable=False),
    # An index into the lineage's `layouts`, which names the elements of the next two arrays.
    Column("layout", Integer, nullable=False),
    Column("inputs", Text, nullable=False),
    Column("outputs", Text, nullable=False),
    Column("label", Text),
    Column("label_time", BigInteger),
    Column("label_sequence", BigInteger),
    Index("tuner_predictions_id", "lineage_id", "id", unique=True),
    Index("tuner_predictions_time", "lineage_id", "time", "position"),
    sqlite_with_rowid=False,
)
_is_labeled = predictions.c.label_sequence.is_not(None)
Index(
    "tuner_predictions_label_sequence",
    predictions.c.lineage_id,
    predictions.c.label_sequence,
    sqlite_where=_is_labeled,
    postgresql_where=_is_labeled,
)
