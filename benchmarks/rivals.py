"""What a plant would run instead: `python rivals.py PORT [PICKLE]`.

With a pickled scikit-learn model it predicts for each message. Without one it only parses, which is paho's floor.
"""

import json
import pickle
import sys
from pathlib import Path

import paho.mqtt.client as mqtt

sys.modules.update(pandas=None, polars=None, pyarrow=None)  # scikit-learn would load them if they are installed
model = pickle.loads(Path(sys.argv[2]).read_bytes()) if sys.argv[2:] else None


def announce(client, *_):
    client.subscribe("plant/frame")
    client.publish("outfall/bench/status", '{"state": "online"}')


def handle(client, _, message):
    readings = list(json.loads(message.payload).values())
    if model is not None:
        client.publish("rival/prediction", json.dumps({"value": model.predict([readings])[0]}))


subscriber = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
subscriber.on_connect, subscriber.on_message = announce, handle
subscriber.connect("127.0.0.1", int(sys.argv[1]))
subscriber.loop_forever()
