//! How far a source has been read. It rests beside the source's record, and goes with it.

use std::collections::BTreeMap;

use pult_store::{Address, Reader, Transaction};
use serde::{Deserialize, Serialize};

use super::spec::Start;
use crate::error::Result;

/// What the brokers have, by topic.
pub type Survey = BTreeMap<String, Topic<Span>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic<T> {
    /// A topic that is deleted and made again gets another. Zeros where the brokers give none.
    pub id: [u8; 16],
    pub partitions: BTreeMap<i32, T>,
}

/// The first offset that a partition still has, and the one after its last committed message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub first: i64,
    pub end: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    /// The mark of the settings that an operation last saw working.
    pub confirmed: String,
    /// The mark of the brokers' addresses in those settings.
    brokers: String,
    /// With the next offset to read in each partition.
    topics: BTreeMap<String, Topic<i64>>,
    pub skipped: u64,
    pub last_skipped: Option<String>,
}

impl Cursor {
    pub async fn load(reader: &mut Reader, source: &Address) -> Result<Self> {
        Ok(reader
            .content(source)
            .await?
            .as_deref()
            .map(serde_json::from_slice)
            .transpose()?
            .unwrap_or_default())
    }

    pub async fn store(&self, tx: &mut Transaction, source: &Address) -> Result<()> {
        Ok(tx.put_content(source, &serde_json::to_vec(self)?).await?)
    }

    /// At other brokers, a topic with another id is no topic that was made again, but one not read before.
    pub fn note_brokers(&mut self, mark: &str, survey: &Survey) {
        if std::mem::replace(&mut self.brokers, mark.into()) != mark {
            self.topics.retain(|name, known| survey.get(name).is_some_and(|topic| topic.id == known.id));
        }
    }

    /// Gives an offset to each partition that has none, and forgets the topics that are no longer read.
    pub fn extend(&mut self, survey: &Survey, start: Start) {
        let mut before = std::mem::take(&mut self.topics);
        for (name, topic) in survey {
            let known = before.remove(name);
            // A partition that was added, or a topic that was made again, holds only messages that came since.
            let start = if known.is_some() { Start::Earliest } else { start };
            let is_same =
                |known: &Topic<i64>| known.id == topic.id || [known.id, topic.id].contains(&[0; 16]);
            let mut partitions = known.filter(is_same).map(|known| known.partitions).unwrap_or_default();
            for (&partition, span) in &topic.partitions {
                partitions.entry(partition).or_insert(if start == Start::Earliest {
                    span.first
                } else {
                    span.end
                });
            }
            self.topics.insert(name.clone(), Topic { id: topic.id, partitions });
        }
    }

    /// The same, and moves each offset to one that the brokers can serve. The survey must be younger than
    /// the offsets, or it would move them back.
    pub fn settle(&mut self, survey: &Survey, start: Start) {
        self.extend(survey, start);
        for (topic, partition, next) in self.clone().offsets() {
            let Some(Span { first, end }) = span(survey, topic, partition) else { continue };
            if next < first {
                let which = format!("offsets {next} to {} of {topic}/{partition}", first - 1);
                self.skip(first.abs_diff(next), format!("{which}: the brokers deleted them unread"));
            }
            // Past the end, the brokers have lost messages that were read.
            self.move_to(topic, partition, next.min(end).max(first));
        }
    }

    /// Whether it has an offset for each of these partitions.
    pub fn covers(&self, survey: &Survey) -> bool {
        survey.iter().all(|(name, topic)| {
            let known = self.topics.get(name).filter(|known| known.id == topic.id);
            known.is_some_and(|known| topic.partitions.keys().all(|it| known.partitions.contains_key(it)))
        })
    }

    pub fn offsets(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.topics.iter().flat_map(|(name, topic)| {
            topic.partitions.iter().map(move |(&partition, &next)| (name.as_str(), partition, next))
        })
    }

    pub fn move_to(&mut self, topic: &str, partition: i32, next: i64) {
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.partitions.insert(partition, next);
        }
    }

    pub fn skip(&mut self, count: u64, why: String) {
        self.skipped += count;
        self.last_skipped = Some(why);
    }

    /// The partitions that have more, each with its next offset and its distance from the end.
    pub fn behind<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = (&'a str, i32, i64, u64)> {
        self.offsets().filter_map(|(topic, partition, next)| {
            let end = span(survey, topic, partition)?.end;
            (next < end).then(|| (topic, partition, next, end.abs_diff(next)))
        })
    }

    pub fn lag(&self, survey: &Survey) -> u64 {
        self.behind(survey).map(|(.., distance)| distance).sum()
    }
}

fn span(survey: &Survey, topic: &str, partition: i32) -> Option<Span> {
    survey.get(topic)?.partitions.get(&partition).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(id: u8, spans: &[(i64, i64)]) -> Survey {
        let partitions = (0..).zip(spans.iter().map(|&(first, end)| Span { first, end })).collect();
        [("t".into(), Topic { id: [id; 16], partitions })].into()
    }

    fn settled(cursor: &mut Cursor, survey: &Survey) -> Vec<i64> {
        cursor.settle(survey, Start::Latest);
        assert!(cursor.covers(survey));
        cursor.offsets().map(|(.., next)| next).collect()
    }

    #[test]
    fn only_the_first_look_at_a_topic_passes_over_its_messages() {
        let mut cursor = Cursor::default();
        assert_eq!(settled(&mut cursor, &survey(1, &[(2, 10)])), [10]);

        let grown = survey(1, &[(2, 14), (0, 3)]);
        assert!(!cursor.covers(&grown));
        assert_eq!(settled(&mut cursor, &grown), [10, 0]);
        assert_eq!(cursor.lag(&grown), 7);

        let made_again = survey(2, &[(0, 20), (0, 0)]);
        assert!(!cursor.covers(&made_again));
        assert_eq!(settled(&mut cursor, &made_again), [0, 0]);
        assert_eq!(cursor.skipped, 0);
    }

    #[test]
    fn another_clusters_topic_begins_where_start_says() {
        let mut cursor = Cursor::default();
        for (brokers, id, end, expected) in
            [("a", 1, 10, 10), ("b", 1, 12, 10), ("c", 2, 50, 50), ("c", 3, 5, 0)]
        {
            cursor.note_brokers(brokers, &survey(id, &[(0, end)]));
            assert_eq!(settled(&mut cursor, &survey(id, &[(0, end)])), [expected]);
        }
    }

    #[test]
    fn an_old_survey_extends_and_moves_nothing_back() {
        let mut cursor = Cursor::default();
        settled(&mut cursor, &survey(1, &[(0, 10), (0, 4)]));
        let before = cursor.clone();
        cursor.extend(&survey(1, &[(0, 7)]), Start::Earliest);
        assert_eq!(cursor, before);
    }

    #[test]
    fn what_the_brokers_deleted_unread_is_counted_once() {
        let mut cursor = Cursor::default();
        settled(&mut cursor, &survey(1, &[(0, 10), (0, 10)]));
        for _ in 0..2 {
            assert_eq!(settled(&mut cursor, &survey(1, &[(25, 30), (0, 8)])), [25, 8]);
            assert_eq!(cursor.skipped, 15);
        }
        assert!(cursor.last_skipped.unwrap().starts_with("offsets 10 to 24 of t/0"));
    }
}
