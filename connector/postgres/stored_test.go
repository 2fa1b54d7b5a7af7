package postgres

import (
	"encoding/json"
	"reflect"
	"testing"
)

// Checkpoints and the sink's staging table hold these texts. Add a case when one gains a field, and never change one.
func TestWhatIsStoredKeepsItsMeaning(t *testing.T) {
	for text, want := range map[string]any{
		`{"slot":"coordd_1","lsn":100,"commit":120,"handled":3,"table":1,"after":["7","é"],"chunks":[` +
			`{"table":1,"after":["5","a"],"saw":{"next":900,"running":[898]},"lsn":130}]}`: &position{
			Slot: "coordd_1", LSN: 100, Commit: 120, Handled: 3, Table: 1, After: sortKey{"7", "é"},
			Chunks: []chunkView{{Table: 1, After: sortKey{"5", "a"}, Saw: visible{900, []uint32{898}}, LSN: 130}},
		},
		`{"options":"tables=orders","database":"shop","tables":[{"oid":16384,"name":"orders","order":{"Columns":[` +
			`{"Name":"id","OID":1043,"Type":"character varying(8)","Collation":" COLLATE \"C\"","NotNull":true,` +
			`"HasDefault":true,"Modifier":12,"Dimensions":1}],"Hashed":true}}]}`: &plan{
			Options: "tables=orders", Database: "shop",
			Tables: []plannedTable{{OID: 16384, Name: "orders", Order: order{Hashed: true, Columns: []column{{
				Name: "id", OID: 1043, Type: "character varying(8)", Collation: ` COLLATE "C"`,
				NotNull: true, HasDefault: true, Modifier: 12, Dimensions: 1,
			}}}}},
		},
		`{"job":"c/1/write","attempt":"a","first":2,"last":4,"truncated":0}`: &committable{
			Job: "c/1/write", Attempt: "a", First: 2, Last: 4, Truncated: new(uint64(0)),
		},
		`[{"action":"upsert","columns":["id","doc"],"values":[["1"],[null]],"lsns":[7]},` +
			`{"action":"insert","lsns":[1]},{"action":"update","lsns":[2]},{"action":"delete","lsns":[3]},` +
			`{"action":"delete-one","lsns":[4]},{"action":"truncate","lsns":[5]}]`: &[]step{
			{Action: actUpsert, Columns: []string{"id", "doc"}, Values: [][]*string{{new("1")}, {nil}}, LSNs: []uint64{7}},
			{Action: actInsert, LSNs: []uint64{1}},
			{Action: actUpdate, LSNs: []uint64{2}},
			{Action: actDelete, LSNs: []uint64{3}},
			{Action: actDeleteOne, LSNs: []uint64{4}},
			{Action: actTruncate, LSNs: []uint64{5}},
		},
	} {
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface()
		if err := json.Unmarshal([]byte(text), got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is read as %+v, %v", text, got, err)
		}
		if written, err := json.Marshal(want); err != nil || string(written) != text {
			t.Errorf("%s is now written as %s, %v", text, written, err)
		}
	}
}

// A job whose plan has other options is failed.
func TestThePlansOptionsKeepTheirSpelling(t *testing.T) {
	s := &source{tables: "a,b", publication: "p"}
	if got := s.fixedOptions(); got != "tables=a,b&publication=p&until=snapshot" {
		t.Errorf("they are now %s", got)
	}
}
