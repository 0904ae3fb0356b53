from experiments.tables import current, pages

if __name__ == "__main__":
    for path in pages():
        path.write_text(current(path), encoding="utf-8")
