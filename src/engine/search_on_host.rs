//! A search on a part whose sketch is on the host.

use web_time::Instant;

use super::building::Building;
use super::parts::bytes_of_rows;
use super::screen::{Cost, Offered, Screen, Study};
use super::search::{Batch, Search};
use crate::cpu::{self, Sifted};
use crate::sample::Allowed;
use crate::sample::plan::{Pause, Plan, SketchScope};
use crate::screen::LEARNT_DIRECTIONS;

impl Search<'_> {
    /// Says whether the sketch answered them all.
    fn screen_on_cpu(&mut self, screen: &Screen, building: &Building, allowed: &Allowed) -> bool {
        let (batch, sketch, start) = (self.next(usize::MAX), &building.sketch, Instant::now());
        let (rows, built_rows) = (screen.head.table().rows(), sketch.built_rows());
        let sketch_bytes = screen.sketch_bytes(allowed, &sketch.learnt().directions) * built_rows as u64 / rows as u64;
        let sifted = sketch.sift(&self.parts.cpu, &screen.sift(batch, allowed));
        let bytes = if sifted.is_some() { sketch_bytes + bytes_of_rows(&screen.head, rows - built_rows) } else { 0 };
        let sifted = sifted.unwrap_or_else(|| vec![Sifted::default(); batch.requests.len()]);
        let rest = batch.unanswered(&sifted).map(|(hidden, requests)| {
            let allowed = Allowed::new(self.ids.clone(), &requests);
            let (found, seconds) = self.scan_on_cpu(Batch { hidden: &hidden, requests: &requests }, &allowed, false);
            screen.time_scan(requests.len(), allowed.count, seconds);
            found
        });
        let (answered_all, seconds) = (rest.is_none(), Some(start.elapsed().as_secs_f64()));
        self.accept_sifted(screen, sifted, rest, Cost { allowed_rows: allowed.count, bytes, seconds });
        answered_all
    }

    /// Answers the states, and then lets the sketch learn or grow in the time that is left of one and a half full scans.
    pub(super) fn with_host_sketch(&mut self, screen: &Screen, building: &Building) {
        let (_call, start, cpu) = (building.call(), Instant::now(), &*self.parts.cpu);
        let (row_bytes, states) =
            (screen.basis.shape.row_bytes(LEARNT_DIRECTIONS), self.next(usize::MAX).requests.len());
        let states_at_once = cpu::states_at_once(self.ids.len());
        let scope = SketchScope { row_bytes, states: states_at_once, rescores_in_shaders: false };
        let offered = Offered { screen, scope, is_ready: building.is_ready(), can_time: true };
        let (has_time, may_grow) = match self.plan(states_at_once, Some(offered)) {
            Plan::Screen(allowed) => (self.screen_on_cpu(screen, building, &allowed), true),
            Plan::Scan { slabs, pause } => {
                self.scan_slabs_on_cpu(slabs, pause);
                (pause.is_some(), pause == Some(Pause::NotYet))
            }
        };
        if !has_time {
            return;
        }
        match screen.study(cpu, &building.sketch.learnt().directions, false) {
            Study::Idle if may_grow => {
                screen.scan_seconds(states).into_iter().for_each(|scan| building.go_on(cpu, start, scan))
            }
            Study::Idle | Study::Underway => {}
            Study::Done(learnt) => {
                building.sketch.adopt(learnt);
                self.accept(Vec::new(), screen.has_learnt());
            }
        }
    }
}
