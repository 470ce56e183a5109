//! What is left in a dump, and on the disk, of rows and users that are gone.

use cloudsync_pg_test::{Cluster, Conn, Db, Phone};

use super::prune_all;

const POSTS: &str = "
    CREATE TABLE blocks (who text, whom text);
    CREATE TABLE posts (id text PRIMARY KEY, author text, email text, body text CHECK (body NOT LIKE 'rude%'));
    GRANT ALL ON posts, blocks TO authenticated;
    CREATE FUNCTION me() RETURNS text LANGUAGE sql RETURN current_setting('request.jwt.claims')::jsonb ->> 'sub';
    ALTER TABLE posts ENABLE ROW LEVEL SECURITY;
    CREATE POLICY p ON posts
        USING (email <> '' AND NOT EXISTS (SELECT FROM blocks WHERE (who, whom) = (me(), author)));
    SELECT cloudsync_init('posts')";

fn phone_of(db: &Db, user: &str) -> Phone {
    let mut server = db.connect("authenticated");
    server.run(&format!(r#"SET request.jwt.claims = '{{"sub": "{user}"}}'"#));
    Phone::of_example(server)
}

#[test]
fn a_dump_holds_nothing_of_a_user_who_has_been_deleted_and_pruned() {
    let (db, mut owner) = Db::with(POSTS);
    let [mut leaver, mut stayer] = ["xq-user", "stayer"].map(|user| phone_of(&db, user));
    leaver.write(
        "INSERT INTO posts VALUES ('xq-key', 'xq-user', 'xq-old@example.com', ''), ('xq-refused', 'xq-user', '@', 'rude xq-text')",
    );
    leaver.run_loop().write("UPDATE posts SET email = 'xq-new@example.com'").run_loop();
    stayer.run_loop();
    owner.run("DELETE FROM posts WHERE author = 'xq-user'");
    std::thread::sleep(std::time::Duration::from_millis(6000));
    stayer.write("INSERT INTO posts VALUES ('own', 'stayer', '@', '')").run_loop();

    let traces = || {
        let dump = Cluster::shared().run_tool("pg_dump", &[&db.name]);
        let is_there = |it: &&str| dump.contains(it) || dump.contains(&hex::encode(it));
        Vec::from_iter(
            ["xq-user", "xq-key", "xq-old", "xq-new", "xq-refused", "xq-text"]
                .into_iter()
                .filter(is_there),
        )
    };
    assert_eq!(traces().len(), 6);
    assert!(owner.int("SELECT cloudsync_prune('4 seconds')") > 0);
    assert_eq!(traces(), [""; 0]);
    assert_eq!(owner.rows("SELECT subject FROM cloudsync_devices"), ["stayer"]);

    // The answer that has gone comes back with a row.
    owner.run("INSERT INTO posts VALUES ('back', 'xq-user', '@')");
    stayer.run_loop().assert_holds(&["posts"]);
    leaver.run_loop().assert_holds(&["posts"]);
    owner.run("INSERT INTO blocks VALUES ('stayer', 'xq-user')");
    stayer.run_loop().assert_holds(&["posts"]);
}

#[test]
fn after_churn_a_prune_and_a_vacuum_the_log_is_as_small_as_one_with_no_past() {
    let add = |owner: &mut Conn, round: u32| {
        owner.run(&format!(
            "INSERT INTO posts SELECT md5('{round} ' || n), 'user ' || n % 50, '@', 'body' FROM generate_series(1, 3000) n"
        ));
    };
    let size = |db: &Db| {
        db.superuser().run("VACUUM FULL cloudsync_private.log");
        db.owner().int("SELECT log_bytes FROM cloudsync_status()")
    };
    let ((fresh, mut owner), (churned, mut churner)) = (Db::with(POSTS), Db::with(POSTS));
    add(&mut owner, 0);
    for round in 0..=10 {
        add(churner.run("DELETE FROM posts"), round);
        churner.run("UPDATE posts SET author = 'moved ' || author");
    }
    let before = size(&churned);
    assert!(prune_all(&mut churner) >= 60_000);
    let (after, least) = (size(&churned), size(&fresh));
    println!(
        "the log has {before} bytes after churn, {after} once pruned, and {least} with no past"
    );
    assert!(before > 10 * least && after * 10 <= least * 12, "{before}, {after} and {least}");
}
