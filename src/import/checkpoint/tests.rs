use std::collections::BTreeMap;
use std::fs;

use prost::Message;
use prost::encoding::encode_varint;

use super::*;
use crate::import::proto::{Extent, ShapeDim, TensorShapeProto, TensorSliceProto};
use crate::tensor::StringId;

/// Writes checkpoints for tests.
#[derive(Default)]
pub struct Writer {
    entries: BTreeMap<Vec<u8>, BundleEntry>,
    shards: [Vec<u8>; 2],
    snappy: bool,
}

fn entry_for(dtype: DType, shape: &[usize]) -> BundleEntry {
    let dim = shape.iter().map(|&size| ShapeDim { size: size as i64 }).collect();
    let shape = Some(TensorShapeProto { dim, unknown_rank: false });
    BundleEntry { dtype: dtype.tensorflow_code(), shape, ..BundleEntry::default() }
}

fn varints(numbers: &[usize]) -> Vec<u8> {
    let mut out = Vec::new();
    numbers.iter().for_each(|&number| encode_varint(number as u64, &mut out));
    out
}

impl Writer {
    /// Tensors go to the two shards in turn.
    pub fn add(&mut self, key: impl AsRef<[u8]>, tensor: &Tensor) -> &mut Self {
        let (mut data, mut checked) = (tensor.bytes().to_vec(), tensor.bytes().to_vec());
        if let Ok(strings) = tensor.values::<StringId>() {
            let lengths: Vec<usize> = strings.iter().map(|string| string.text().len()).collect();
            checked = lengths.iter().flat_map(|&length| (length as u32).to_le_bytes()).collect();
            let mut rest = masked(checksum(&checked)).to_le_bytes().to_vec();
            strings.iter().for_each(|string| rest.extend(&*string.text()));
            data = [&varints(&lengths)[..], &rest].concat();
            checked.extend(rest);
        }
        let shard = self.entries.len() % 2;
        let entry = BundleEntry {
            shard_id: shard as i32,
            offset: self.shards[shard].len() as u64,
            size: data.len() as u64,
            crc32c: masked(checksum(&checked)),
            ..entry_for(tensor.dtype(), tensor.shape())
        };
        self.shards[shard].extend(data);
        self.entries.insert(key.as_ref().to_vec(), entry);
        self
    }

    /// Adds some columns of the 2 by 3 tensor `m`.
    fn add_columns(&mut self, start: i64, values: Vec<i32>) -> &mut Self {
        let columns = values.len() / 2;
        let slice =
            TensorSliceProto { extent: vec![Extent::default(), Extent { start, length: Some(columns as i64) }] };
        let (key, _) = slices::stored(b"m", &slice, &[2, 3]).unwrap();
        self.entries.entry(b"m".into()).or_insert(entry_for(DType::I32, &[2, 3])).slices.push(slice);
        self.add(key, &Tensor::new([2, columns], values))
    }

    /// Appends a block and returns its place.
    fn block(&self, entries: &[(Vec<u8>, Vec<u8>)], file: &mut Vec<u8>) -> Vec<u8> {
        let (mut block, mut previous) = (Vec::new(), &[][..]);
        for (key, value) in entries {
            let shared = key.iter().zip(previous).take_while(|(a, b)| a == b).count();
            block.extend([&varints(&[shared, key.len() - shared, value.len()]), &key[shared..], value].concat());
            previous = key;
        }
        block.extend([0, 0, 0, 0, 1, 0, 0, 0]);
        if self.snappy {
            block = snap::raw::Encoder::new().compress_vec(&block).unwrap();
        }
        let place = varints(&[file.len(), block.len()]);
        block.push(self.snappy.into());
        file.extend([&block[..], &masked(checksum(&block)).to_le_bytes()].concat());
        place
    }

    fn index(&self) -> Vec<u8> {
        let mut entries = vec![(Vec::new(), BundleHeader { num_shards: 2, endianness: 0 }.encode_to_vec())];
        entries.extend(self.entries.iter().map(|(key, entry)| (key.clone(), entry.encode_to_vec())));
        let mut file = Vec::new();
        let blocks: Vec<_> = entries.chunks(3).map(|some| (some[0].0.clone(), self.block(some, &mut file))).collect();
        let mut footer = [self.block(&[], &mut file), self.block(&blocks, &mut file)].concat();
        footer.resize(40, 0);
        [file, footer, MAGIC.to_vec()].concat()
    }

    pub fn write(&self, prefix: &Path) {
        fs::create_dir_all(prefix.parent().unwrap()).unwrap();
        fs::write(suffixed(prefix, ".index"), self.index()).unwrap();
        for (at, shard) in self.shards.iter().enumerate() {
            fs::write(suffixed(prefix, &format!(".data-0000{at}-of-00002")), shard).unwrap();
        }
    }

    fn read_back(&self, key: &str, spec: &str, damage: impl FnOnce(&Path)) -> Result<Tensor, String> {
        let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::default());
        self.write(&folder.path().join("model"));
        damage(&folder.path().join("model.data-00000-of-00002"));
        let checkpoint = Checkpoint::open(&prefix_of(folder.path()), &storage).unwrap();
        checkpoint.tensor(key.as_bytes(), spec).map_err(|error| error.to_string())
    }
}

#[test]
fn reads_shards_strings_and_snappy() {
    let tensors = [
        ("dense/bias", Tensor::vector(vec![1u8, 2, 3])),
        ("dense/kernel", Tensor::new([2, 1], vec![0.5f32, -1.0])),
        ("dense/step", Tensor::scalar(7i64)),
        ("empty", Tensor::vector(Vec::<f32>::new())),
        ("words", Tensor::vector(vec![StringId::new(&[b'a'; 200]), StringId::new(b""), StringId::new(b"bc")])),
    ];
    for snappy in [false, true] {
        let mut writer = Writer { snappy, ..Writer::default() };
        tensors.iter().fold(&mut writer, |writer, (key, tensor)| writer.add(key, tensor));
        for (key, tensor) in &tensors {
            assert_eq!(writer.read_back(key, "", |_| ()).as_ref(), Ok(tensor));
        }
    }
}

#[test]
fn assembles_slices() {
    let mut writer = Writer::default();
    writer.add_columns(0, vec![1, 2, 4, 5]);
    assert!(writer.read_back("m", "", |_| ()).unwrap_err().contains("do not cover"));
    writer.add_columns(2, vec![3, 6]);
    let read = |spec| writer.read_back("m", spec, |_| ());
    assert_eq!(read(""), Ok(Tensor::new([2, 3], vec![1, 2, 3, 4, 5, 6])));
    assert_eq!(read("2 3 -:2,1"), Ok(Tensor::new([2, 1], vec![3, 6])));
    assert_eq!(read("2 3 1,1:1,2"), Ok(Tensor::new([1, 2], vec![5, 6])));
    for spec in ["2 3 -:2,2", "2 4 -:-", "2 3 -", "2 3 -:x"] {
        assert!(read(spec).unwrap_err().contains("asks for the slice"), "{spec}");
    }
}

#[test]
fn slices_that_overlap_leave_no_gap_of_zeros() {
    let part = |range: std::ops::Range<usize>| (vec![range.clone()], Tensor::vector(vec![7i32; range.len()]));
    let error = slices::assemble(DType::I32, &part(0..4).0, &[part(0..2), part(1..3)]).unwrap_err();
    assert!(error.to_string().contains("overlap"));
}

#[test]
fn slice_keys_are_in_ordered_code() {
    let extent = vec![Extent::default(), Extent { start: 64, length: Some(8192) }];
    let (key, _) = slices::stored(b"a\0", &TensorSliceProto { extent }, &[1, 10_000]).unwrap();
    assert_eq!(key, b"\0a\0\xff\0\x01\x01\x02\x80\x7f\xc0\x40\xe0\x20\x00");
}

#[test]
fn damaged_data_is_named() {
    let mut writer = Writer::default();
    writer.add("kernel", &Tensor::vector(vec![1i32, 2]));
    let with_shard = |contents: &[u8]| writer.read_back("kernel", "", |shard| fs::write(shard, contents).unwrap());
    assert!(with_shard(&[1, 0, 0, 0, 3, 0, 0, 0]).unwrap_err().contains("checksum does not match"));
    assert!(with_shard(&[1, 0, 0, 0]).unwrap_err().contains("cut short"));
    assert!(with_shard(b"version https://git-lfs.github.com/spec/v1").unwrap_err().contains("git lfs pull"));
    let missing = writer.read_back("kernel", "", |shard| fs::remove_file(shard).unwrap()).unwrap_err();
    assert!(missing.contains("is missing") && missing.contains("model.data-00000-of-00002"), "{missing}");
    assert!(writer.read_back("kernal", "", |_| ()).unwrap_err().contains("did you mean `kernel`?"));
}

#[test]
fn a_damaged_index_is_refused_or_reads_the_same() {
    let index = Writer::default().add_columns(0, vec![1, 2]).add("b", &Tensor::scalar(1)).index();
    let intact = table::read(&index.clone().into()).unwrap();
    for at in 0..index.len() {
        assert!(table::read(&index[..at].to_vec().into()).is_err());
        let mut damaged = index.clone();
        damaged[at] ^= 0x91;
        assert!(table::read(&damaged.into()).ok().is_none_or(|table| table == intact));
    }
}

#[test]
fn checksums_of_pieces_combine() {
    let data: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(CHECKSUM_PIECE / 100);
    assert_eq!(checksum(&data), crc32c::crc32c(&data));
}
