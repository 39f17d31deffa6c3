//! Which partition a key belongs to. This is the Java client's choice, so that both put a key in the same place.

pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7fff_ffff) % partitions
}

fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, rest) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, &word| {
        let word = mix(u32::from_le_bytes(word));
        mix(hash) ^ mix(word ^ (word >> 24))
    });
    if !rest.is_empty() {
        hash = mix(hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}
