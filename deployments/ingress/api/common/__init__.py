"""Request fields and reply shapes that several protocols share."""
