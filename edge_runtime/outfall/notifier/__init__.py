"""`outfall notify`: a subscriber that tells people of alarms. Start at `loop.py`.

It keeps no queue of messages. It keeps what is known of each alarm and what each rule has told of it, and sends the
difference. So a copy of an alert is no news, and a message that had to wait says how things stand when it leaves.
"""
