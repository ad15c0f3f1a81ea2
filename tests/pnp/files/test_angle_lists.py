import numpy as np
import pytest

import pnp
from pnp.acquisition.settings import complete
from pnp.config.reading import ReadingOptions


@pytest.fixture
def read(tmp_path):
    def degrees(content):
        (tmp_path / "angles.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        options = ReadingOptions(angles=tmp_path / "angles.csv")
        return np.rad2deg(complete(pnp.Scan(projections=np.ones((4, 5))), options).angles)

    return degrees


@pytest.mark.parametrize(
    "content",
    [
        "-45\n0\n45.5\n91",
        "\ufeffAngle\r\n-45\r\n0\r\n\r\n45.5\r\n91\r\n\r\n",
        "# scan 12 of 2024\n-4.5e+01\n0.0\n4.55E1 # repeated\n+91\n",
        "-45, 0, 45.5, 91\n",
        "-45 0 45.5 91\n",
        "[-45.    0.\n  45.5  91. ]\n",
        "theta = [-45, 0, 45.5, 91];",
        "\u221245°\n0°\n45.5°\n91°\n",
        "Winkel (°)\n-45\n0\n45,5\n91\n".encode("cp1252"),
        "-45,00\n0,00\n45,50\n91,00\n",
        '"-45"\n"0"\n"45,5"\n"91"\n',
        "0,-45\n1,0\n2,45.5\n3,91\n",
        "Scan 7;;\n;;\nNr;Winkel;Zeit\n1;-45;0,5\n2;0;0,5\n3;45,5;0,5\n4;91;0,5\n;;\n",
        "file,time,Angle [deg]\na_1.tif,1.5,-45\na_2.tif,3.1,0\na_3.tif,4.4,45.5\na_4.tif,6,91\n",
        "Proj Angle(deg)\n1:\t-045.000\n2:\t000.000\n3:\t045.500\n4:\t091.000\n",
        "  n   theta  current\n  1   -45.0    200.1\n  2     0.0    199.7\n  3    45.5    199.2\n  4    91.0    198\n",
        "TIME,N,WHERE\n9:00,0,angle:-45,in: 7\n9:01,1,angle:0,in: 90\n9:02,2,angle:45.5,in: 8\n9:03,3,angle:91,in: 1",
        "Views: 4\nframe 1 theta = -45\nframe 2 theta = 0\nframe 3 theta = 45.5\nframe 4 theta = 91\n",
        "n=1;rot(deg)=-45;t=0,3\nn=2;rot(deg)=0;t=1,4\nn=3;rot(deg)=45,5;t=2\nn=4;rot(deg)=91;t=4\n",
        "time,position,frame\n0.1,-45,7\n0.5,0,9\n0.7,45.5,10\n1.2,91,11\n",
        "n,angle,current\n,-45,200\n1,0,199\n2,45.5,199\n3,91,198\n",
        "angle_mrad\n-785.398163\n0\n794.124810\n1588.249619\n",
    ],
)
def test_lists_as_people_save_them(read, content):
    np.testing.assert_allclose(read(content), [-45, 0, 45.5, 91], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0\n45\n90\n", "3 angles for 4 views"),
        ("0\n45\nnan\n135\n", "Only 3 of the angles of 4 views"),
        ("0\n45\n9O\n135\n180\n", "line 3 has no angle"),
        ("0.5 0\n1.7 45\n2.2 90\n3.9 135\n", "columns 1, 2 could each be"),
        ("0,5000\n30,9100\n60,1800\n90,9400\n95,1\n", "could be one number or two"),
        ("n,angle\n0,n/a\n1,45.0\n2,90.0\n3,135.0\n4,180.0\n", "line 2 has no angle in column 2"),
        ("0,at 0.0\n1,at 45.0\n2,at 90.0\n3,at 135.0\n", "column 1 may only count the lines"),
        ("frame,time\n0,0.0\n1,45.1\n2,90.3\n3,135.2\n", "its numbers are frame, time"),
        ("view\n0\n1\n2\n3\n", "column 1 may only count the lines"),
        ("image,angle\n0,\n1,\n2,\n3,\n", "column 1 may only count the lines"),
        ("angle\n", "holds no numbers"),
        ("0\n45\n90\n135\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_list_is_named_with_its_fault(read, content, message):
    with pytest.raises(ValueError, match=rf"angles\.csv: .*{message}"):
        read(content)
