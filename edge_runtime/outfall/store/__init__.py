"""The state folder: its databases, their migrations, and the record that is read from them."""
