"""Fill a stream's store without a broker."""

from contextlib import closing

from somstream.config import load_config
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.journal import ReceivedMessages
from somstream.runtime.stream_types import get_stream_type


def fill_store(config_path, input_paths):
    """Journal the messages that `publish` would send for `input_paths`, and process them."""
    config = load_config(config_path)
    stream_name, stream_config = config.get_stream(None)
    config.data_dir.mkdir(exist_ok=True)
    stream_type = get_stream_type(stream_config)
    with closing(Database(get_store_path(config, stream_name))) as database:
        runner = PipelineRunner(config, stream_name, database)
        for message in stream_type.read_messages(stream_name, stream_config, input_paths, lambda _: None, paced=False):
            if isinstance(message, OutgoingMessage):
                runner.journal.append_messages(ReceivedMessages([message.topic], [message.payload], [0]))
        while runner.process_next_batch():
            runner.commit()


def create_store(directory, config_text, readings):
    """Store the DataFrame `readings` under a new config in `directory`, and return the config's path."""
    config_path = directory / "somstream.toml"
    config_path.write_text(config_text)
    readings.to_csv(directory / "readings.csv", index=False)
    fill_store(config_path, [directory / "readings.csv"])
    return config_path
