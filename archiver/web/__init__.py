"""The web site. It turns addresses into the commands' questions and their answers into pages, and works nothing out."""
