"""Convert MQTT messages (`json_decoder`) and files (`file_reader`) to `Readings`."""
