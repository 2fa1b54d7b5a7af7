package state

// FitsInline reports whether all of a sealed snapshot goes into its pieces. Upload then touches no storage and runs
// none of the user's code, so it is not worth a goroutine.
func (s *Snapshot) FitsInline() bool {
	room := s.keeper.cfg.InlineLimit
	for _, b := range s.blobs {
		if room -= b.size(); b.needsFile() || room < 0 {
			return false
		}
	}
	return s.sealed
}
