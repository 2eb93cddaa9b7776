"""A camera's messages, as rosbags' classes. They have the fields of rclpy's."""

from dataclasses import fields

import numpy as np
import pytest
from rosbags.rosbag1 import Writer as Writer1
from rosbags.rosbag2 import StoragePlugin
from rosbags.rosbag2 import Writer as Writer2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from viewsphere.geometry.mesh.raster import rasterise

START_S = 1_700_000_000


class Messages:
    def __init__(self, store):
        self.is_ros1, self.store = store is Stores.ROS1_NOETIC, get_typestore(store)
        if self.is_ros1:
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )

    def make(self, kind, *values, **named):
        cls = self.store.types[kind.replace("/", "/msg/")]
        return cls(*values, **{f.name: named[f.name.lower()] for f in fields(cls) if f.name.lower() in named})

    def header(self, time, frame):
        stamp = self.make("builtin_interfaces/Time", START_S + int(time), round(1e9 * (time % 1)))
        return self.make("std_msgs/Header", seq=0, stamp=stamp, frame_id=frame)

    def image(self, pixels, encoding="rgb8", time=0, frame="optical", padding=0):
        rows = np.pad(np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1), [(0, 0), (0, padding)])
        layout = *pixels.shape[:2], encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.ravel()
        return self.make("sensor_msgs/Image", self.header(time, frame), *layout)

    def compressed(self, content, format, time=0, frame="optical"):
        return self.make("sensor_msgs/CompressedImage", self.header(time, frame), format, np.frombuffer(content, "u1"))

    def info(self, camera, frame="optical", model="plumb_bob", rectified=None):
        size, roi = (camera.height, camera.width), self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        matrices = camera.matrix.ravel(), np.eye(3).ravel(), np.c_[(rectified or camera).matrix, np.zeros(3)].ravel()
        lens = model, camera.coefficients[:5], *matrices
        return self.make("sensor_msgs/CameraInfo", self.header(0, frame), *size, *lens, 0, 0, roi)

    def transform(self, pose):
        parts = (
            self.make("geometry_msgs/Vector3", *pose.translation),
            self.make("geometry_msgs/Quaternion", *pose.quaternion),
        )
        return self.make("geometry_msgs/Transform", *parts)

    def static(self, *links):
        """Each is a parent, a child and T_parent_child."""
        stamped = [(self.header(0, parent), child, self.transform(T)) for parent, child, T in links]
        return self.make("tf2_msgs/TFMessage", [self.make("geometry_msgs/TransformStamped", *one) for one in stamped])

    def bag(self, path, listed, storage="SQLITE3"):
        """Of topics and messages, in the order of their recording."""
        writer = Writer1(path) if self.is_ros1 else Writer2(path, version=9, storage_plugin=StoragePlugin[storage])
        serialise, connections = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr, {}
        with writer:
            for number, (topic, message) in enumerate(listed):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=self.store)
                writer.write(
                    connections[topic], START_S * 10**9 + number * 10**7, serialise(message, message.__msgtype__)
                )
        return path


@pytest.fixture(scope="session")
def ros1():
    return Messages(Stores.ROS1_NOETIC)


@pytest.fixture(scope="session")
def ros2():
    return Messages(Stores.ROS2_JAZZY)


@pytest.fixture(scope="session")
def depth_mm(toy):
    """The toy before a wall."""

    def seen(camera, T_camera_object):
        return np.rint(1000 * np.minimum(rasterise(toy.mesh, camera, T_camera_object).depth, 2)).astype(np.uint16)

    return seen
