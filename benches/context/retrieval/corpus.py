"""Sentences that differ in every part, so that their embeddings form no tidy clusters."""

# ruff: noqa: SIM905

import random

PEOPLE = """nurse farmer pilot judge baker student plumber senator violinist soldier chemist tourist widow banker miner
    priest dentist sailor poet referee landlord toddler detective shepherd architect cashier surgeon librarian smuggler
    astronaut tailor journalist butcher diplomat gardener programmer boxer monk waiter geologist mayor thief actress
    firefighter accountant hunter florist mechanic refugee professor lifeguard jeweller courier historian midwife spy
    carpenter comedian pharmacist king translator brewer cyclist electrician painter beekeeper lawyer coach""".split()
DEEDS = """repaired stole painted sold buried measured ordered lost inspected burned borrowed photographed cleaned hid
    designed returned insured dropped described smelled translated weighed donated froze rented counted ignored shipped
    tested praised replaced found wrapped cancelled broke studied advertised carried forged recycled assembled banned
    delivered tasted auctioned locked sketched inherited polished reported upgraded shared refused guarded""".split()
QUALITIES = """rusty expensive frozen ancient purple broken tiny illegal wooden noisy digital fragile stolen wet golden
    poisonous secret heavy cheap electric famous rotten handmade spare enormous sticky sacred faulty imported striped
    portable haunted organic empty sharp military luxury dusty waterproof crooked rare plastic scented""".split()
THINGS = """telescope passport tractor violin vaccine invoice ladder cheese laptop necklace canoe manuscript furnace
    saddle mattress drone statue umbrella engine wallet microscope carpet rifle piano battery helmet map oven fossil
    bicycle contract lantern router anchor cake syringe tent trophy chandelier compass printer sofa kite coffin camera
    turbine dictionary salmon parachute mirror keyboard wheelchair whisky crane blanket satellite guitar mortgage
    aquarium hammer wig ticket thermostat sword pumpkin motorbike password orchid refrigerator diary elevator puppet
    pipeline lobster suitcase clock uniform database bridge perfume chessboard ambulance coin tapestry radiator
    submarine recipe skateboard pension microphone beehive stamp yacht toothbrush volcano spreadsheet parrot""".split()
PLACES = """Lisbon Nairobi Tokyo Alaska Peru Cairo Glasgow Mumbai Texas Iceland Venice Sydney Siberia Morocco Toronto
    Seoul Havana Nepal Berlin Lagos Chile Dublin Hanoi Athens Fiji Warsaw Tehran Brazil Oslo Chicago Tibet""".split()
SITES = """hospital harbour museum prison airport vineyard school factory cathedral market stadium forest laboratory
    hotel library desert theatre garage castle supermarket beach courtroom basement zoo station embassy""".split()
OCCASIONS = """wedding earthquake election strike funeral harvest blackout audit marathon flood interview war concert
    exam pandemic holiday merger eclipse trial storm festival recession robbery rehearsal drought parade""".split()

FORMS = [
    "The {person} {deed} a {quality} {thing} in {place}.",
    "Who {deed} the {thing} at the {site} during the {occasion}?",
    "A {person} from {place} {deed} my {thing} and my {other}.",
    "After the {occasion}, the {site} {deed} every {quality} {thing}.",
    "Why has the {person} {deed} the {quality} {thing}?",
    "{place}: {quality} {thing} {deed} before the {occasion}",
    "Is a {quality} {thing} better than a {other} for a {person}?",
    "Our {person} {deed} the {thing} behind the {site}.",
    "Wanted in {place}: a {thing} for the {site}, {quality} if possible.",
    "I {deed} the {thing} because the {person} needed a {other}.",
]


def sentences(count: int) -> list[str]:
    """All different, and the same on every run."""
    pick = random.Random(1).choice
    made: dict[str, None] = {}
    while len(made) < count:
        parts = {"person": PEOPLE, "deed": DEEDS, "quality": QUALITIES, "thing": THINGS, "other": THINGS}
        parts |= {"place": PLACES, "site": SITES, "occasion": OCCASIONS}
        made[pick(FORMS).format_map({name: pick(words) for name, words in parts.items()})] = None
    return list(made)
