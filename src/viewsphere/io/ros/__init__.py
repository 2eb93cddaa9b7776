"""Bags, and the messages of a camera. Those of rclpy and of rosbags have the same fields, and both are taken."""
