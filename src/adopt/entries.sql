-- Every entry, row by row, with a seq that is unique in its version and that devices can hold.
-- An entry keeps its seq unless an earlier one has it; those that cannot go after all the rest.
WITH entries AS ({entries}),
judged AS (
    SELECT *, seq BETWEEN 0 AND {max_seq}
        AND row_number() OVER (PARTITION BY db_version, seq ORDER BY source, pk, col_name COLLATE "C") = 1 AS keeps
    FROM entries
),
placed AS (
    SELECT *,
        coalesce(max(seq) FILTER (WHERE keeps) OVER whole, -1) AS last_kept,
        count(*) FILTER (WHERE NOT keeps) OVER whole AS moved,
        count(*) FILTER (WHERE NOT keeps) OVER so_far AS moved_so_far,
        count(*) OVER so_far AS all_so_far
    FROM judged
    WINDOW whole AS (PARTITION BY db_version ORDER BY seq, source, pk, col_name COLLATE "C"
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING),
        so_far AS (PARTITION BY db_version ORDER BY seq, source, pk, col_name COLLATE "C"
            ROWS UNBOUNDED PRECEDING)
)
SELECT p.source, p.pk, p.col_name, p.col_version, p.db_version,
    CASE
        WHEN last_kept + moved > {max_seq} THEN all_so_far - 1
        WHEN keeps THEN seq
        ELSE last_kept + moved_so_far
    END AS seq,
    p.seq AS old_seq, site.site_id, p.block_text
FROM placed p
LEFT JOIN public.cloudsync_site_id site ON site.id = p.site_id
ORDER BY p.source, p.pk
