//! What a cache gives back, whatever has happened to its folder.

#![cfg(target_os = "linux")]

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use bayplan_cache::Cache;
use bayplan_tensor::Digest;
use bayplan_tensor::files::Stamp;
use tempfile::{TempDir, tempdir};

/// One that is checked on each read, and one that gets a seal.
const LENGTHS: [usize; 2] = [5000, 3 << 20];

fn cache_of(byte_limit: u64) -> (TempDir, Cache) {
    let folder = tempdir().unwrap();
    let cache = Cache::new(folder.path().into(), byte_limit, "build");
    (folder, cache)
}

fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

fn only_entry(folder: &TempDir) -> PathBuf {
    let [path] = files(folder.path(), "bayplan").try_into().unwrap();
    path
}

#[test]
fn an_entry_belongs_to_its_key_its_scope_and_its_build() {
    let (folder, cache) = cache_of(u64::MAX);
    assert!(cache.write(&"key", b"old") && cache.write(&"key", b"new"));
    assert_eq!(cache.read(&"key").unwrap(), b"new");
    assert_eq!(cache.read(&"other"), None);
    assert_eq!(cache.within(&1).read(&"key"), None);
    assert_eq!(Cache::new(folder.path().into(), u64::MAX, "later").read(&"key"), None);
}

#[test]
fn a_damaged_entry_is_missing_and_can_be_made_again() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (len, round) in LENGTHS.into_iter().flat_map(|len| (0..12).map(move |it| (len, it))) {
        let ((folder, cache), bytes) = (cache_of(u64::MAX), random_bytes(round, len));
        drop(cache.share(&0, &bytes).unwrap());
        let file = File::options().read(true).write(true).open(only_entry(&folder)).unwrap();
        let before = file.metadata().unwrap();
        let flip = |at| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, at).unwrap();
            file.write_all_at(&[byte[0] ^ 1], at).unwrap();
        };
        match round % 4 {
            0 => file.set_len(rng.u64(..before.len())).unwrap(),
            1 => flip(rng.u64(..before.len())),
            2 => flip(rng.u64(len as u64..before.len())),
            _ => {
                thread::sleep(Duration::from_millis(15));
                flip(rng.u64(..before.len()));
                file.set_modified(before.modified().unwrap()).unwrap();
            }
        }
        assert!(cache.map(&0).is_none(), "{len} bytes, round {round}");
        assert!(*cache.share(&0, &bytes).unwrap() == bytes && *cache.map(&0).unwrap() == bytes);
    }
}

#[test]
fn a_lost_or_damaged_seal_only_costs_a_check() {
    let ((folder, cache), bytes) = (cache_of(u64::MAX), random_bytes(0, LENGTHS[1]));
    cache.share(&0, &bytes).unwrap();
    let [seal] = files(folder.path(), "bayplan-seal").try_into().unwrap();
    let sealed = fs::read(&seal).unwrap();
    fs::write(&seal, b"other").unwrap();
    assert!(*cache.map(&0).unwrap() == bytes);
    assert_eq!(fs::read(&seal).unwrap(), sealed);
}

#[test]
fn a_foreign_file_under_an_entrys_name_is_not_read() {
    let ((folder, cache), (other_folder, other)) = (cache_of(u64::MAX), cache_of(u64::MAX));
    assert!(cache.write(&0, b"own") && other.write(&1, b"own"));
    let (path, moved) = (only_entry(&folder), folder.path().join("moved"));

    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    assert_eq!(cache.read(&0), None);
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    assert!(cache.read(&0).is_some());

    fs::rename(&path, &moved).unwrap();
    symlink(&moved, &path).unwrap();
    assert_eq!(cache.read(&0), None);

    fs::rename(only_entry(&other_folder), &path).unwrap();
    assert_eq!(cache.read(&0), None);
}

#[test]
fn all_that_it_makes_is_private() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("a/b");
    let cache = Cache::new(folder.clone(), u64::MAX, "build");
    assert!(cache.write(&0, b"small") && cache.share(&1, &random_bytes(0, LENGTHS[1])).is_some());
    let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().mode());
    assert_eq!(files.map(|mode| mode & 0o777).collect::<Vec<_>>(), [0o600; 3]);
    assert_eq!(folder.metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn the_entry_that_was_used_longest_ago_goes_and_other_files_stay() {
    for len in [100_000, LENGTHS[1]] {
        let ((folder, cache), bytes) = (cache_of(len as u64 * 7 / 2), random_bytes(0, len));
        let unrelated = folder.path().join("notes.bayplan");
        fs::write(&unrelated, &bytes).unwrap();
        File::open(&unrelated).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let maps = [0, 1, 2, 0, 3].map(|key| {
            thread::sleep(Duration::from_millis(15));
            cache.share(&key, &bytes).unwrap()
        });
        assert_eq!([0, 1, 2, 3].map(|key| cache.map(&key).is_some()), [true, false, true, true]);
        assert!(maps.iter().all(|map| **map == bytes) && unrelated.exists());

        assert!(cache.share(&4, &bytes.repeat(4)).is_none());
        assert!(cache.map(&3).is_some());
    }
}

#[test]
fn a_part_is_removed_only_once_its_writer_is_gone() {
    let (folder, cache) = cache_of(u64::MAX);
    let path = folder.path().join(format!("{}abc.bayplan-part", Digest::of(&0)));
    fs::write(&path, b"half").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    let writer = File::open(&path).unwrap();
    writer.lock().unwrap();
    assert!(cache.write(&0, b"") && path.exists());
    drop(writer);
    assert!(cache.write(&0, b"") && !path.exists());
}

#[test]
fn racing_writers_end_on_one_file() {
    let ((folder, cache), bytes) = (cache_of(u64::MAX), random_bytes(0, LENGTHS[1]));
    let maps = thread::scope(|scope| {
        let writers = [(); 8].map(|()| scope.spawn(|| cache.share(&0, &bytes).unwrap()));
        writers.map(|writer| writer.join().unwrap())
    });
    assert!(maps.iter().all(|map| **map == bytes));
    let (path, mappings) = (only_entry(&folder), fs::read_to_string("/proc/self/maps").unwrap());
    assert_eq!(mappings.lines().filter(|it| it.ends_with(path.to_str().unwrap())).count(), 8);
    assert!(files(folder.path(), "bayplan-part").is_empty());
}

#[test]
fn a_folder_that_cannot_be_made_keeps_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = Cache::new(file.path().join("cache"), u64::MAX, "build");
    assert!(!cache.write(&0, b"bytes") && cache.share(&0, b"bytes").is_none());
}

#[test]
fn a_digest_is_remembered_only_for_a_file_that_cannot_change_unseen() {
    let ((_folder, cache), hashings) = (cache_of(u64::MAX), Cell::new(0));
    // The usual place for temporary files may be a tmpfs, where nothing is remembered.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("model");
    let digest = || {
        cache.digest(&path, Stamp::at(&path).unwrap(), || {
            hashings.set(hashings.get() + 1);
            Digest::of(&fs::read(&path).unwrap())
        })
    };
    for round in 0..50_u8 {
        fs::write(&path, [round]).unwrap();
        assert_eq!(digest(), Digest::of(&vec![round]));
    }
    while !Stamp::at(&path).unwrap().has_settled() {
        thread::sleep(Duration::from_millis(10));
    }
    let (settled, count) = (digest(), hashings.get());
    assert_eq!((digest(), hashings.get()), (settled, count));

    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(&path, [0]).unwrap();
    File::open(&path).unwrap().set_modified(modified).unwrap();
    assert_eq!(digest(), Digest::of(&vec![0_u8]));
}

#[test]
fn no_digest_is_remembered_of_a_write_that_is_under_way() {
    let (_folder, cache) = cache_of(u64::MAX);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (path, len) = (folder.path().join("model"), 256 << 20);
    let file = File::create_new(&path).unwrap();
    file.set_len(len).unwrap();
    file.write_all_at(&[0], 0).unwrap();
    let digest = || {
        cache.digest(&path, Stamp::at(&path).unwrap(), || {
            let mut last = [0];
            file.read_exact_at(&mut last, len - 1).unwrap();
            Digest::of(&last)
        })
    };
    let ones = vec![1; len as usize];
    thread::scope(|scope| {
        let writer = scope.spawn(|| file.write_all_at(&ones, 0).unwrap());
        while !writer.is_finished() {
            thread::sleep(Duration::from_millis(5));
            digest();
        }
    });
    assert_eq!(digest(), Digest::of(&[1_u8]));
}
