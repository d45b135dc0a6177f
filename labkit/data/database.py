"""A small made-up database, with a function for each tool of the conversations corpus. Nothing in it is real."""

import random
import re
from collections.abc import Callable
from functools import partial
from typing import Any

FLIGHT = (
    "airlines destination_airport number_stops origin_airport outbound_arrival_time outbound_departure_time"
)
RESTAURANT = "restaurant_name cuisine has_live_music phone_number price_range serves_alcohol street_address"
HOTEL = "hotel_name has_wifi phone_number price_per_night star_rating street_address"
HOME = "property_name address furnished number_of_baths number_of_beds pets_allowed phone_number rent"
HOUSE = "address has_laundry_service phone_number rating total_price"
EVENT = "event_name date time venue venue_address"
BUS = "leaving_time fare from_station to_station transfers"
SONG = "song_name album artist genre"
# The fields of each tool's rows. The first identifies a row, so a booking has the details that the search gave.
FIELDS = {
    "FindApartment": HOME,
    "FindAttractions": "attraction_name category free_entry good_for_kids phone_number",
    "FindBus": BUS,
    "FindEvents": EVENT,
    "FindMovies": "title directed_by genre subtitles",
    "FindProvider": "doctor_name average_rating phone_number street_address",
    "FindRestaurants": RESTAURANT,
    "GetAvailableTime": "available_start_time available_end_time",
    "GetCarsAvailable": "car_name pickup_location total_price type",
    "GetEvents": "event_name event_location event_time",
    "LookupMusic": SONG,
    "LookupSong": SONG,
    "SearchHotel": HOTEL,
    "SearchHouse": HOUSE,
    "SearchOnewayFlight": f"price {FLIGHT} refundable",
    "SearchRoundtripFlights": f"price {FLIGHT} inbound_arrival_time inbound_departure_time refundable",
    "AddEvent": "event_name",
    "BookAppointment": "doctor_name average_rating phone_number street_address",
    "BookHouse": HOUSE,
    "BuyBusTicket": BUS,
    "BuyEventTickets": EVENT,
    "CheckBalance": "balance",
    "GetEventDates": EVENT,
    "GetRide": "ride_fare wait_time",
    "GetTimesForMovie": "show_time genre price street_address theater_name",
    "GetWeather": "temperature humidity precipitation wind",
    "PlayMedia": SONG,
    "PlayMovie": "title directed_by genre",
    "PlaySong": SONG,
    "ReserveCar": "car_name total_price",
    "ReserveHotel": HOTEL,
    "ReserveOnewayFlight": f"price {FLIGHT}",
    "ReserveRestaurant": RESTAURANT,
    "ReserveRoundtripFlights": f"price {FLIGHT}",
    "ScheduleVisit": HOME,
    "TransferMoney": "amount",
}
# A field takes the first entry that matches its name. "|" separates alternatives, "#" is a digit and "@" a name.
VALUES = {
    "restaurant_name": "@ Kitchen|@ Cafe|@ Grill",
    "hotel_name": "@ Hotel|@ Inn",
    "property_name": "@ Apartments",
    "attraction_name": "@ Park|@ Museum",
    "event_name|title|song_name|album": "@ Night|@ Story|The @|@ Dream",
    "doctor_name|artist|directed_by": "Ana @|John @|Maria @|David @",
    "car_name": "Honda Civic|Toyota Camry|Fiat Panda",
    "airlines": "Delta Airlines|United Airlines|American Airlines",
    "address|event_location": "### @ Street|## @ Avenue",
    "airport": "@ International Airport",
    "from_station|pickup_location": "@ Station",
    "to_station": "@ Bus Station",
    "venue|theater_name": "@ Theatre|@ Center",
    "phone_number": "510-555-01##",
    "price_range": "inexpensive|moderate|expensive",
    "balance|rent|amount": "$#,###",
    "fare": "$##",
    "price": "$1##|$2##",
    "star_rating|number_of": "2|3|4",
    "rating": "3.#|4.#",
    "number_stops|transfers": "0|1",
    "wait_time|wind": "#",
    "temperature": "6#|7#|8#",
    "humidity|precipitation": "1#|2#|3#",
    "arrival_time|end_time": "# pm|#:30 pm",
    "^time|show_time|event_time": "6 pm|7:30 pm|8 pm",
    "time": "# am|#:30 am",
    "date": "March 1#th",
    "cuisine": "Italian|Mexican|Indian",
    "genre": "Drama|Comedy",
    "category": "Tourist Attraction",
    "^type": "Compact|Standard",
    "": "True|False",
}
NAMES = "Green|Lake|Hill|Garden|River|Star|Rose|Spring|Bell|Stone|King|Wood"


def _value(field: str, rng: random.Random) -> str:
    forms = next(forms for pattern, forms in VALUES.items() if re.search(pattern, field))
    value = rng.choice(forms.split("|")).replace("@", rng.choice(NAMES.split("|")))
    return re.sub("#", lambda _: str(rng.randint(1, 9)), value)


def _look_up(tool: str, /, **arguments: Any) -> dict[str, Any]:
    key, *others = FIELDS[tool].split()
    query = random.Random(str(sorted(arguments.items())).lower())
    row = {key: arguments.get(key) or _value(key, query)}
    details = random.Random(str(row[key]).lower())
    row |= {field: _value(field, details) for field in others}
    return {"count": 1, "rows": [{field: value for field, value in row.items() if field not in arguments}]}


def made_up_tools() -> dict[str, Callable[..., dict[str, Any]]]:
    """Return a function for each tool, by name. The same arguments always give the same made-up row.

    >>> tools = data.made_up_tools()
    >>> sorted(tools["GetWeather"](city="Paris", date="tomorrow")["rows"][0])
    ['humidity', 'precipitation', 'temperature', 'wind']
    """
    return {tool: partial(_look_up, tool) for tool in sorted(FIELDS)}
