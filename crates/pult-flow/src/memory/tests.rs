use std::time::SystemTime;

use super::*;

fn texts(conversation: &Conversation) -> Vec<String> {
    conversation.read().unwrap().into_iter().map(|entry| entry.text).collect()
}

#[test]
fn writers_at_once_lose_nothing_and_keep_each_turn_together() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Conversation::new(folder.path(), Sha256::of("c"));
    std::thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                for turn in 0..25 {
                    let entries = [false, true].map(|side| Entry::now(side, "", &format!("{writer}.{turn}")));
                    open().append(&entries).unwrap();
                }
            });
        }
    });
    let texts = texts(&open());
    assert_eq!(texts.len(), 200);
    assert!(texts.chunks(2).all(|turn| turn[0] == turn[1]));
}

#[test]
fn a_long_conversation_loses_its_start_and_a_spoiled_line_only_itself() {
    let folder = tempfile::tempdir().unwrap();
    let conversation = Conversation::new(folder.path(), Sha256::of("c"));
    for turn in 0..10 {
        conversation.append(&[Entry::now(false, "", &format!("{turn}{}", "é".repeat(1 << 16)))]).unwrap();
    }
    assert_eq!(texts(&conversation).iter().map(|text| &text[..1]).collect::<String>(), "3456789");

    fs::write(&conversation.file, b"\n{\"from_ass\0\0").unwrap();
    conversation.append(&[Entry::now(false, "", "next")]).unwrap();
    assert_eq!(texts(&conversation), ["next"]);
}

#[test]
fn a_full_folder_forgets_the_conversation_idle_longest() {
    let folder = tempfile::tempdir().unwrap();
    let open = |number| {
        Conversation::new(folder.path(), Sha256(std::array::from_fn(|at| number * u8::from(at == 9))))
    };
    let long = vec![Entry::now(false, "", &"x".repeat(MAX_ENTRY_BYTES)); 7];
    (0..4).for_each(|number| open(number).append(&long).unwrap());
    File::open(open(2).file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    open(4).append(&long).unwrap();
    assert_eq!([0, 1, 2, 3, 4].map(|number| texts(&open(number)).len()), [7, 7, 0, 7, 7]);
}
