"""A few seconds of ordinary work for programs that distributions build without frame pointers."""

SQL_ROUND = """
CREATE TABLE t(a INTEGER PRIMARY KEY, b TEXT, c REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
INSERT INTO t SELECT i, hex(randomblob(12)), i * 0.37 FROM n;
CREATE INDEX by_b ON t(b);
SELECT count(*), sum(c) FROM t GROUP BY substr(b, 1, 2) ORDER BY 2 LIMIT 1;
"""
PYTHON_ROUND = """
    text = json.dumps([{"key": str(i), "values": list(range(i % 20))} for i in range(2000)])
    sorted(json.loads(text), key=lambda row: row["key"])
    zlib.compress(re.sub(r"\\d+", lambda match: match[0][::-1], text).encode())
"""
PHP_ROUND = """
    $rows = array_map(fn($i) => md5("$i"), range(1, 3000));
    usort($rows, fn($a, $b) => strcmp($a, $b));
    json_decode(str_replace("a", "b", json_encode($rows)));
"""

SQL = SQL_ROUND.format(rows=300000)
PYTHON = f"\nimport json, re, time, zlib\nwhile time.process_time() < 1:{PYTHON_ROUND}"
PHP = f"\nfor ($round = 0; $round < 150; $round++) {{{PHP_ROUND}}}\n"

DISTRIBUTION_PROGRAMS = {
    "sqlite3": ["/usr/bin/sqlite3", ":memory:", SQL],
    "xz": ["/usr/bin/xz", "-T2", "--block-size=1MiB", "-3", "-c", "/usr/bin/python3", "-f"],
    "python3": ["/usr/bin/python3", "-c", PYTHON],
    "php": ["/usr/bin/php", "-r", PHP],
}
