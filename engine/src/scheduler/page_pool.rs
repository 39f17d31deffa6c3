//! Who holds each page of the KV cache, and which prefix a full page stands for.

use std::collections::{BTreeMap, HashMap};

use crate::types::{AdapterId, PAGE_TOKENS, PageId, TokenId};

/// How many idle pages stay cached when an untouched page could be used in their place. Unless the cache is resident, a
/// page takes memory only once it is touched. So these bound how far a long backlog can grow the process beyond what
/// its running requests need.
const IDLE_UNSHARED_MAX: usize = 64;
const IDLE_SHARED_MAX: usize = 256;

/// Names the tokens from the start of a sequence to the end of one of its pages. A name is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrefixId(u64);

/// What a full page holds. Keys and values depend on the adapter and on all earlier tokens, so those are part of it.
/// Look-ups compare the tokens themselves, so no two prefixes can be mistaken for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Content {
    pub adapter: Option<AdapterId>,
    pub after: Option<PrefixId>,
    pub tokens: [TokenId; PAGE_TOKENS],
}

#[derive(Default)]
struct Page {
    holders: u32,
    published: Option<Content>,
    /// Whether it has been found in the cache, which makes it likely to be wanted again.
    shared: bool,
    /// Its key among the idle pages, while it is one.
    released_at: u64,
}

pub struct PagePool {
    capacity: usize,
    resident: bool,
    /// The pages touched so far.
    pages: Vec<Page>,
    held: usize,
    /// Touched pages that hold nothing of use.
    free: Vec<PageId>,
    /// Published pages that nobody holds, longest idle first.
    idle_unshared: BTreeMap<u64, PageId>,
    idle_shared: BTreeMap<u64, PageId>,
    published: HashMap<Content, (PageId, PrefixId)>,
    /// Counts events, to order releases and to name prefixes.
    ticks: u64,
}

impl PagePool {
    pub fn new(capacity: usize, resident: bool) -> Self {
        Self {
            capacity,
            resident,
            pages: Vec::new(),
            held: 0,
            free: Vec::new(),
            idle_unshared: BTreeMap::new(),
            idle_shared: BTreeMap::new(),
            published: HashMap::new(),
            ticks: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn available(&self) -> usize {
        self.capacity - self.held
    }

    pub fn is_held(&self, id: PageId) -> bool {
        self.pages[id.0 as usize].holders > 0
    }

    /// Takes a page to write to, unless all are held.
    pub fn allocate(&mut self) -> Option<PageId> {
        let id = self
            .free
            .pop()
            .or_else(|| if self.resident { None } else { self.evict(IDLE_UNSHARED_MAX, IDLE_SHARED_MAX) })
            .or_else(|| self.touch())
            .or_else(|| self.evict(0, 0))?;
        *self.page(id) = Page { holders: 1, ..Page::default() };
        self.held += 1;
        Some(id)
    }

    pub fn find(&self, content: &Content) -> Option<(PageId, PrefixId)> {
        self.published.get(content).copied()
    }

    /// Takes a hold on a page that [`Self::find`] gave.
    pub fn share(&mut self, id: PageId) {
        let Page { holders, shared, released_at, .. } = *self.page(id);
        if holders == 0 {
            self.idle(shared).remove(&released_at);
            self.held += 1;
        }
        let page = self.page(id);
        page.holders += 1;
        page.shared = true;
    }

    pub fn release(&mut self, id: PageId) {
        let now = self.tick();
        let page = self.page(id);
        page.holders -= 1;
        page.released_at = now;
        match *page {
            Page { holders: 1.., .. } => return,
            Page { published: None, .. } => self.free.push(id),
            Page { shared, .. } => _ = self.idle(shared).insert(now, id),
        }
        self.held -= 1;
    }

    /// Offers a page to later sequences, unless another already has the same content. Either way, names its prefix.
    pub fn publish(&mut self, id: PageId, content: Content) -> PrefixId {
        if let Some((_, prefix)) = self.find(&content) {
            return prefix;
        }
        let prefix = PrefixId(self.tick());
        self.published.insert(content, (id, prefix));
        self.page(id).published = Some(content);
        prefix
    }

    /// Withdraws a page's offer, if it made one. The page must not be idle.
    pub fn unpublish(&mut self, id: PageId) {
        if let Some(content) = self.page(id).published.take() {
            self.published.remove(&content);
        }
    }

    /// Takes the longest idle page from the first kind that has more than it may keep.
    fn evict(&mut self, unshared_kept: usize, shared_kept: usize) -> Option<PageId> {
        let kinds = [(&mut self.idle_unshared, unshared_kept), (&mut self.idle_shared, shared_kept)];
        let (idle, _) = kinds.into_iter().find(|(idle, kept)| idle.len() > *kept)?;
        let (_, id) = idle.pop_first()?;
        self.unpublish(id);
        Some(id)
    }

    fn touch(&mut self) -> Option<PageId> {
        (self.pages.len() < self.capacity).then(|| {
            self.pages.push(Page::default());
            PageId(self.pages.len() as u32 - 1)
        })
    }

    fn page(&mut self, id: PageId) -> &mut Page {
        &mut self.pages[id.0 as usize]
    }

    fn idle(&mut self, shared: bool) -> &mut BTreeMap<u64, PageId> {
        if shared { &mut self.idle_shared } else { &mut self.idle_unshared }
    }

    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }
}
