"""Undo the effects of a broker that resends unacknowledged messages on a timer, as MQTT 3.1.1 allows and NATS does."""

from somstream.runtime.storage.journal import ReceivedMessages

_PACKET_ID_COUNT = 2**16


def remove_repeated_deliveries(
    messages: ReceivedMessages, first_new_row: int, unacknowledged_ids: list[int]
) -> ReceivedMessages:
    """Remove the new rows whose first delivery on this connection still awaits its acknowledgement.

    A second acknowledgement could apply to another message, because the broker reuses the packet id.
    """
    redelivered_rows = set(messages.redelivered_rows)
    packet_ids = set(unacknowledged_ids)
    kept_rows = list(range(first_new_row))
    for row, packet_id in enumerate(messages.packet_ids[first_new_row:], first_new_row):
        if not (packet_id and packet_id in packet_ids and row in redelivered_rows):
            kept_rows.append(row)
        packet_ids.add(packet_id)
    return messages.select_rows(kept_rows)


def restore_delivery_order(messages: ReceivedMessages, first_row: int) -> ReceivedMessages:
    """From `first_row` on, put the redelivered rows first, in the order of their packet ids.

    Timers expire in the order of each message's last delivery, but the ids count its first one, and wrap around.
    """
    redelivered_rows = [row for row in messages.redelivered_rows if row >= first_row]
    if not redelivered_rows:
        return messages
    lowest_id = messages.packet_ids[redelivered_rows[0]] - _PACKET_ID_COUNT // 2
    redelivered_rows.sort(key=lambda row: (messages.packet_ids[row] - lowest_id) % _PACKET_ID_COUNT)
    new_rows = sorted(set(range(first_row, len(messages.topics))) - set(redelivered_rows))
    return messages.select_rows([*range(first_row), *redelivered_rows, *new_rows])
