//! Sends a load through an idempotent producer, in waves of one batch for each far partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use krafka::error::ErrorCode;
use krafka::producer::Producer;
use krafka::{CloseOptions, Compression, KrafkaError};

use super::lane::Lane;
use super::load::Parcel;
use crate::manifest::Codec;
use crate::mirror::access::{self, REQUEST_PATIENCE};
use crate::mirror::fault::Fault;
use crate::mirror::letters::{Complaint, Letter, bytes_of};
use crate::mirror::shift::Shift;

/// An outage that is shorter than this repeats nothing, since the same producer tries again.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(300);
/// With these the producer never cuts a batch by itself. Only a flush does.
const UNCUT_BYTES: usize = 96 << 20;
const UNCUT_LINGER: Duration = REQUEST_PATIENCE;
/// Kafka's default, for a far side that does not say.
const ASSUMED_BATCH_BYTES: usize = 1 << 20;

pub struct Delivery {
    producer: Arc<Producer>,
    topic: String,
    batch_bytes_max: usize,
}

impl Delivery {
    pub async fn open(shift: &Shift<'_>) -> Result<Delivery, Fault> {
        let (mirror, topic) = (&shift.crew.mirror, shift.far.name.clone());
        let kafka = access::connect(shift.crew, |builder| builder).await?;
        let [limit] = access::configs(&kafka.admin(), &topic, ["max.message.bytes"]).await?;
        let limit = limit.and_then(|bytes| bytes.parse().ok()).unwrap_or(ASSUMED_BATCH_BYTES);
        let compression = match mirror.spec.compression {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
        };
        let producer = kafka.producer().idempotent(true).metrics_push(false).compression(compression);
        let producer = producer.batch_size(UNCUT_BYTES).buffer_memory(UNCUT_BYTES).linger(UNCUT_LINGER);
        let producer = Arc::new(producer.delivery_timeout(DELIVERY_PATIENCE).build().await?);
        // The rest is for the batch's header, and for records that compression makes larger.
        Ok(Delivery { producer, topic, batch_bytes_max: limit / 8 * 7 })
    }

    /// Returns once each parcel is acknowledged, or is among the letters.
    pub async fn send(&self, parcels: Vec<Parcel>) -> Result<Vec<Letter>, Fault> {
        let (mut lanes, mut letters) = (BTreeMap::<u32, Lane<Parcel>>::new(), Vec::new());
        for parcel in parcels {
            let bytes = bytes_of(&parcel.record);
            lanes.entry(parcel.target).or_default().push(parcel, bytes);
        }
        while !lanes.is_empty() {
            let mut wave = Vec::new();
            for lane in lanes.values() {
                let mut batch = Vec::new();
                for parcel in lane.batch(self.batch_bytes_max) {
                    batch.push(self.producer.enqueue(self.address(parcel)).await?);
                }
                wave.push(batch);
            }
            self.producer.flush().await?;
            for (lane, batch) in lanes.values_mut().zip(wave) {
                let mut answers = Vec::with_capacity(batch.len());
                for handle in batch {
                    answers.push(match handle.await {
                        Ok(_) => Ok(()),
                        Err(error) => Err(blame_record(error)?),
                    });
                }
                if let Some((Parcel { source, mut record, .. }, complaint)) = lane.settle(answers) {
                    // Without its origin, since it has gone nowhere.
                    record.headers.pop();
                    letters.push(Letter { partition: source, record, complaint });
                }
            }
            lanes.retain(|_, lane| !lane.is_empty());
        }
        Ok(letters)
    }

    fn address(&self, Parcel { target, record, .. }: &Parcel) -> krafka::Record {
        let mut addressed = krafka::Record::new(&self.topic, "").partition(*target as i32).timestamp(record.timestamp);
        (addressed.key, addressed.value) = (record.key.clone(), record.value.clone());
        let headers = record.headers.iter().map(|it| (String::from_utf8_lossy(&it.key).into_owned(), it.value.clone()));
        addressed.headers = headers.collect();
        addressed
    }
}

/// A producer that is only dropped keeps trying, and its old records could then follow the next one's.
impl Drop for Delivery {
    fn drop(&mut self) {
        let (producer, at_once) = (self.producer.clone(), CloseOptions::new().timeout(Duration::ZERO));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { drop(producer.close_with(at_once).await) });
        }
    }
}

/// Passes on an error that is not about what a record holds.
fn blame_record(error: KrafkaError) -> Result<Complaint, Fault> {
    let KrafkaError::Broker { code, .. } = &error else { return Err(error.into()) };
    let kind = match code {
        ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge => "too_large",
        ErrorCode::InvalidRecord | ErrorCode::InvalidTimestamp => "rejected",
        _ => return Err(error.into()),
    };
    Ok(Complaint::new(kind, format_args!("the far side refuses it with {code:?}")))
}
